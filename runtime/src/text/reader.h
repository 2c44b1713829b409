// The values in a bundle's text tables, which are not trusted. The compiler's text/packing.py
// writes them.
#pragma once

#include <limits>

#include "ssdc/ssdc.h"
#include "text/utf8.h"

namespace ssdc::text {

[[noreturn]] inline void damaged(const char* problem) {
  throw BundleError(std::string("the bundle's text tables are damaged: ") + problem +
                    "; build it again");
}

// The strings that it gives point into `data`.
class Reader {
 public:
  explicit Reader(std::string_view data) : rest_(data) {}

  std::uint32_t number(std::size_t most = std::numeric_limits<std::uint32_t>::max()) {
    std::uint32_t value = 0, shift = 0;
    for (const unsigned char byte : take(4)) value |= std::uint32_t{byte} << 8 * shift++;
    if (value > most) damaged("a number is out of its range");
    return value;
  }

  bool flag() { return number(1); }
  Token token() { return number(1 << 24); }
  char32_t letter() { return number(kInvalid - 1); }
  std::string_view bytes() { return take(number()); }

  std::string_view text() {
    const std::string_view value = bytes();
    if (valid_bytes(value) < value.size()) damaged("a string is not UTF-8");
    return value;
  }

  // Of a list's items, each of which takes at least four bytes.
  std::size_t count(std::size_t most = 1 << 24) { return number(std::min(most, rest_.size() / 4)); }

  std::vector<Token> tokens() {
    std::vector<Token> values(count());
    for (Token& value : values) value = token();
    return values;
  }

 private:
  std::string_view take(std::size_t size) {
    if (size > rest_.size()) damaged("they are cut short");
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return taken;
  }

  std::string_view rest_;
};

}  // namespace ssdc::text
