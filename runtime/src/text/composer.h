// Unicode's normal form C, with the data of the `tokenizers` that built the bundle.
#pragma once

#include <unordered_map>

#include "text/reader.h"

namespace ssdc::text {

class Composer {
 public:
  explicit Composer(Reader& tables) {
    for (std::size_t left = tables.count(); left > 0; --left) {
      Letter& letter = letters_[tables.letter()];
      letter = {tables.number(), letters_of(tables.text())};
      if (letter.parts.size() > 4) damaged("a character has too many parts");
    }
    for (std::size_t left = tables.count(); left > 0; --left) {
      const char32_t first = tables.letter(), second = tables.letter();
      pairs_[pair(first, second)] = tables.letter();
    }
  }

  std::string compose(std::string_view text) const {
    if (std::all_of(text.begin(), text.end(), [](unsigned char byte) { return byte < 0x80; }))
      return std::string(text);
    std::u32string letters;
    std::size_t starter = letters.npos;  // the latest character that is no mark
    std::uint32_t latest = 0;            // the order of the last of `letters`
    for (const auto& [order, letter] : decomposed(text)) {
      if (starter != letters.npos && (starter + 1 == letters.size() || latest < order))
        if (const char32_t both = joined(letters[starter], letter)) {
          letters[starter] = both;
          continue;
        }
      if ((latest = order) == 0) starter = letters.size();
      letters += letter;
    }
    return utf8_of(letters);
  }

 private:
  struct Letter {
    std::uint32_t order;   // of a mark among those on one character, from 1; else 0
    std::u32string parts;  // its full decomposition, if it has one
  };
  using Ordered = std::pair<std::uint32_t, char32_t>;

  static std::size_t pair(std::size_t first, char32_t second) { return first << 21 | second; }

  // Hangul's syllables stay whole, since they would be joined again.
  std::vector<Ordered> decomposed(std::string_view text) const {
    std::vector<Ordered> all;
    for (const char32_t letter : letters_of(text)) {
      const auto known = letters_.find(letter);
      if (known == letters_.end() || known->second.parts.empty()) {
        all.emplace_back(known == letters_.end() ? 0 : known->second.order, letter);
        continue;
      }
      for (const char32_t part : known->second.parts) {
        const auto mark = letters_.find(part);
        all.emplace_back(mark == letters_.end() ? 0 : mark->second.order, part);
      }
    }
    for (auto start = all.begin(); start != all.end();) {
      const auto end = std::find_if(start, all.end(), [](Ordered each) { return !each.first; });
      if (end - start > 1)
        std::stable_sort(start, end, [](Ordered a, Ordered b) { return a.first < b.first; });
      start = end + (end != all.end());
    }
    return all;
  }

  // 0 if they stay apart. Hangul's letters join by arithmetic: lead and vowel, and then a tail.
  char32_t joined(char32_t first, char32_t second) const {
    const char32_t lead = first - 0x1100, vowel = second - 0x1161;
    const char32_t syllable = first - 0xAC00, tail = second - 0x11A8;
    if (lead < 19 && vowel < 21) return 0xAC00 + (lead * 21 + vowel) * 28;
    if (syllable < 19 * 21 * 28 && syllable % 28 == 0 && tail < 27) return first + tail + 1;
    const auto found = pairs_.find(pair(first, second));
    return found == pairs_.end() ? 0 : found->second;
  }

  std::unordered_map<char32_t, Letter> letters_;
  std::unordered_map<std::size_t, char32_t> pairs_;
};

}  // namespace ssdc::text
