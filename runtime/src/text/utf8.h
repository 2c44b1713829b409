// Characters in UTF-8. Every function is safe on bytes that are not UTF-8.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>

namespace ssdc::text {

inline constexpr char32_t kInvalid = 0x110000;  // one past the last code point
inline constexpr char32_t kBroken = 0xFFFD;     // what invalid bytes decode to

inline bool is_continuation(char byte) { return (byte & 0xC0) == 0x80; }

// The character at `at`, which moves past it. For kInvalid it moves past the longest beginning of
// a character, or else one byte, as Unicode recommends.
inline char32_t next(std::string_view text, std::size_t& at) {
  const unsigned char first = text[at++];
  if (first < 0x80) return first;
  if (first < 0xC2 || first > 0xF4) return kInvalid;
  int rest = first < 0xE0 ? 1 : first < 0xF0 ? 2 : 3;
  unsigned char least = first == 0xE0 ? 0xA0 : first == 0xF0 ? 0x90 : 0x80;
  unsigned char most = first == 0xED ? 0x9F : first == 0xF4 ? 0x8F : 0xBF;
  char32_t letter = first & (0x3F >> rest);
  for (; rest > 0; --rest, ++at, least = 0x80, most = 0xBF) {
    const unsigned char byte = at < text.size() ? text[at] : 0;
    if (byte < least || byte > most) return kInvalid;
    letter = letter << 6 | (byte & 0x3F);
  }
  return letter;
}

// The character before `at`, which moves to its start.
inline char32_t previous(std::string_view text, std::size_t& at) {
  const std::size_t end = at--;
  while (at > 0 && end - at < 4 && is_continuation(text[at])) --at;
  std::size_t after = at;
  const char32_t letter = next(text, after);
  if (after == end) return letter;
  at = end - 1;
  return kInvalid;
}

inline void append(std::string& text, char32_t letter) {
  int rest = (letter >= 0x80) + (letter >= 0x800) + (letter >= 0x10000);
  text += static_cast<char>(rest ? (0xFF80 >> rest) | letter >> 6 * rest : letter);
  while (rest--) text += static_cast<char>(0x80 | (letter >> 6 * rest & 0x3F));
}

inline std::u32string letters_of(std::string_view text) {
  std::u32string letters;
  for (std::size_t at = 0; at < text.size();) {
    const char32_t letter = next(text, at);
    letters += letter == kInvalid ? kBroken : letter;
  }
  return letters;
}

inline std::string utf8_of(std::u32string_view letters) {
  std::string text;
  for (const char32_t letter : letters) append(text, letter);
  return text;
}

// How many of its leading bytes are UTF-8.
inline std::size_t valid_bytes(std::string_view text) {
  std::size_t valid = 0;
  for (std::size_t at = 0; at < text.size() && next(text, at) != kInvalid;) valid = at;
  return valid;
}

inline std::size_t count_letters(std::string_view text) {
  return text.size() - std::count_if(text.begin(), text.end(), is_continuation);
}

inline bool starts_with(std::string_view text, std::string_view start) {
  return text.substr(0, start.size()) == start;
}

// Unicode's property White_Space.
inline bool is_space(char32_t letter) {
  constexpr std::u32string_view others = U" \x85\xA0\x1680\x2028\x2029\x202F\x205F\x3000";
  return (letter >= 9 && letter <= 13) || (letter >= 0x2000 && letter <= 0x200A) ||
         others.find(letter) != others.npos;
}

// The end of the run of such characters that begins at `at`.
template <class Test>
std::size_t skip(std::string_view text, std::size_t at, const Test& is_skipped) {
  for (std::size_t after = at; at < text.size() && is_skipped(next(text, after));) at = after;
  return at;
}

// The start of the run of such characters that ends `text`.
template <class Test>
std::size_t skip_back(std::string_view text, const Test& is_skipped) {
  std::size_t at = text.size();
  for (std::size_t before = at; at > 0 && is_skipped(previous(text, before));) at = before;
  return at;
}

}  // namespace ssdc::text
