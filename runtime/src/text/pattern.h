// A tokenizer's regular expression, as the program that the compiler's text/pattern.py makes of it.
#pragma once

#include <bitset>

#include "text/reader.h"

namespace ssdc::text {

class Pattern {
 public:
  struct Piece {
    std::size_t end;
    bool is_match;
  };

  explicit Pattern(Reader& tables) : classes_(tables.count(kLongest)) {
    for (Class& each : classes_) {
      each.edges.resize(tables.count());
      for (char32_t& edge : each.edges) edge = tables.number(kInvalid);
      if (!std::is_sorted(each.edges.begin(), each.edges.end())) damaged("a class is out of order");
      for (char32_t letter = 0; letter < 128; ++letter) each.ascii[letter] = each.search(letter);
    }
    program_.resize(tables.count(kLongest));
    for (std::size_t at = 0; at < program_.size(); ++at) {
      const auto& [operation, operand, least, most] = program_[at] = {
          Operation(tables.number(accept)), tables.number(), tables.number(), tables.number()};
      const bool is_sound = operation == repeat ? operand < classes_.size()
                                                : operand > at && operand < program_.size();
      if (!is_sound && operation != accept) damaged("a pattern's operand is out of its range");
    }
    if (program_.empty() || program_.back().operation != accept) damaged("a pattern has no end");
  }

  // The matches and what lies between them. None is empty.
  std::vector<Piece> split(std::string_view text) const {
    std::vector<Piece> pieces;
    std::size_t steps = kStepsAByte * (text.size() + 1);
    for (std::size_t at = 0; at < text.size();) {
      if (const std::size_t end = match(0, text, at, steps); end != kNone && end > at) {
        pieces.push_back({at = end, true});
      } else {
        if (pieces.empty() || pieces.back().is_match) pieces.push_back({at, false});
        next(text, at);
        pieces.back().end = at;
      }
    }
    return pieces;
  }

 private:
  static constexpr std::size_t kLongest = 512, kStepsAByte = 1024, kNone = -1;

  // `fork` tries what follows it and then its operand. `unless` goes to its operand if what follows
  // it does not match. Operands lie ahead, so the recursion is no deeper than the program is long.
  enum Operation { repeat, fork, jump, unless, accept };

  struct Instruction {
    Operation operation;
    std::uint32_t operand;  // for `repeat` a class, and else an instruction
    std::uint32_t least, most;
  };

  struct Class {
    bool has(char32_t letter) const { return letter < 128 ? ascii[letter] : search(letter); }
    bool search(char32_t letter) const {
      return (std::upper_bound(edges.begin(), edges.end(), letter) - edges.begin()) % 2;
    }

    std::vector<char32_t> edges;  // where it begins and ends, in turns
    std::bitset<128> ascii;
  };

  static void spend(std::size_t& steps) {
    if (steps-- == 0)
      throw ArgumentError("prompt", "the tokenizer's pattern backtracks too much on this text");
  }

  // The end of the match, or kNone.
  std::size_t match(std::size_t index, std::string_view text, std::size_t at,
                    std::size_t& steps) const {
    for (;; ++index) {
      spend(steps);
      const auto& [operation, operand, least, most] = program_[index];
      if (operation == accept) return at;
      if (operation == repeat) {
        std::size_t count = 0;
        for (std::size_t after = at;
             count < most && at < text.size() && classes_[operand].has(next(text, after));
             ++count, at = after)
          spend(steps);
        if (count < least) return kNone;
        for (; count > least && at > 0; --count, previous(text, at))
          if (const std::size_t end = match(index + 1, text, at, steps); end != kNone) return end;
        continue;
      }
      if (operation != jump)
        if (const std::size_t end = match(index + 1, text, at, steps); end != kNone)
          return operation == fork ? end : kNone;
      index = operand - 1;
    }
  }

  std::vector<Class> classes_;
  std::vector<Instruction> program_;
};

}  // namespace ssdc::text
