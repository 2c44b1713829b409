// Byte-pair encoding of one word, in a time of n log n.
#pragma once

#include <array>
#include <unordered_map>
#include <utility>

#include "text/reader.h"

namespace ssdc::text {

class Bpe {
 public:
  explicit Bpe(Reader& tables)
      : is_byte_level_(tables.flag()),
        takes_whole_words_(tables.flag()),
        fuses_unknown_(tables.flag()),
        unknown_(tables.token() - 1) {
    for (Token& token : fallbacks_) token = tables.token() - 1;
    single_bytes_.fill(kNone);
    const std::size_t words = tables.count();
    words_.reserve(words);
    for (std::size_t token = 0; token < words; ++token) {
      const std::string_view word = tables.bytes();
      if (word.size() == 1) single_bytes_[static_cast<unsigned char>(word[0])] = token;
      if (word.size() > 1) words_.emplace(word, token);
    }
    rows_.resize(tables.count());
    for (std::uint32_t& row : rows_) row = tables.number();
    merges_.resize(tables.count());
    for (Merge& merge : merges_) merge = {tables.token(), tables.token(), tables.number()};
    if (rows_.empty() || !std::is_sorted(rows_.begin(), rows_.end()) ||
        rows_.back() != merges_.size())
      damaged("the merges are out of order");
  }

  // Memory that the words of a text share.
  struct Scratch {
    struct Symbol {
      Token token;
      int before, after;
    };
    std::vector<Symbol> symbols;
    std::vector<std::uint64_t> heap;  // a merge's rank, above the index of its left symbol
  };

  void encode(std::string_view word, Scratch& scratch, std::vector<Token>& tokens) const {
    if (const Token whole = takes_whole_words_ ? find(word) : kNone; whole != kNone)
      return tokens.push_back(whole);
    auto& symbols = scratch.symbols;
    auto& heap = scratch.heap;
    spell(word, symbols);
    const int count = symbols.size();
    const auto merge_at = [&](int left) -> const Merge* {
      if (left < 0 || symbols[left].after == count) return nullptr;
      return find(symbols[left].token, symbols[symbols[left].after].token);
    };
    const auto offer = [&](int left) {
      if (const Merge* merge = merge_at(left)) {
        heap.push_back(std::uint64_t{merge->rank} << 32 | left);
        std::push_heap(heap.begin(), heap.end(), std::greater<>());
      }
    };
    for (int left = 0; left < count; ++left) offer(left);
    while (!heap.empty()) {
      std::pop_heap(heap.begin(), heap.end(), std::greater<>());
      const std::uint32_t rank = heap.back() >> 32, left = heap.back();
      heap.pop_back();
      const Merge* merge = merge_at(left);
      if (!merge || merge->rank != rank) continue;  // one of the pair has been merged since
      Scratch::Symbol &kept = symbols[left], &gone = symbols[kept.after];
      kept = {merge->result, kept.before, gone.after};
      gone.token = kNone;
      if (kept.after < count) symbols[kept.after].before = left;
      offer(kept.before);
      offer(left);
    }
    for (int at = 0; at < count; at = symbols[at].after) tokens.push_back(symbols[at].token);
  }

 private:
  static constexpr Token kNone = -1;

  struct Merge {
    Token right, result;
    std::uint32_t rank;
  };

  Token find(std::string_view word) const {
    if (word.size() == 1) return single_bytes_[static_cast<unsigned char>(word[0])];
    const auto found = words_.find(word);
    return found == words_.end() ? kNone : found->second;
  }

  const Merge* find(Token left, Token right) const {
    if (static_cast<std::size_t>(left) >= rows_.size() - 1) return nullptr;
    const Merge* end = merges_.data() + rows_[left + 1];
    const Merge* found = std::partition_point(
        merges_.data() + rows_[left], end, [&](const Merge& each) { return each.right < right; });
    return found != end && found->right == right ? found : nullptr;
  }

  // A symbol for each character. As in `tokenizers`, an unknown one waits for the next known one.
  void spell(std::string_view word, std::vector<Scratch::Symbol>& symbols) const {
    symbols.clear();
    const auto add = [&](Token token) {
      const int index = symbols.size();
      symbols.push_back({token, index - 1, index + 1});
    };
    const auto has_fallback = [&](unsigned char byte) { return fallbacks_[byte] != kNone; };
    bool is_waiting = false;
    for (std::size_t start = 0, end = 0; start < word.size(); start = end) {
      is_byte_level_ ? ++end : next(word, end);
      const std::string_view letter = word.substr(start, end - start);
      if (const Token token = find(letter); token != kNone) {
        if (std::exchange(is_waiting, false)) add(unknown_);
        add(token);
      } else if (std::all_of(letter.begin(), letter.end(), has_fallback)) {
        for (const unsigned char byte : letter) add(fallbacks_[byte]);
      } else if (unknown_ != kNone && std::exchange(is_waiting, true) && !fuses_unknown_) {
        add(unknown_);
      }
    }
    if (is_waiting) add(unknown_);
  }

  bool is_byte_level_;      // whether a word starts as bytes, and not as characters
  bool takes_whole_words_;  // `ignore_merges`
  bool fuses_unknown_;
  Token unknown_;
  std::array<Token, 256> fallbacks_, single_bytes_;
  std::unordered_map<std::string_view, Token> words_;  // those of several bytes
  std::vector<std::uint32_t> rows_;                    // where each left token's merges begin
  std::vector<Merge> merges_;                          // in a row, by their right tokens
};

}  // namespace ssdc::text
