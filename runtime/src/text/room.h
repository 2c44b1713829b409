// Refusing a prompt that cannot fit, at a cost that follows the context and not the prompt.
// It follows ssdc_runtime/text/room.py.
#pragma once

#include "text/encoder.h"

namespace ssdc::text {

struct Room {
  // A template or a normaliser may drop some, or an unknown token fuse them.
  std::size_t characters() const {
    return std::min<std::size_t>((1 << 22) + context * longest_token, 1 << 26);
  }
  std::size_t messages() const { return std::max<std::size_t>(context, 4096); }

  [[noreturn]] void refuse(const std::string& amount) const {
    throw ArgumentError("prompt",
                        "the prompt has " + amount + ", which leaves no room in a context of " +
                            std::to_string(context) +
                            "; shorten it, or build with a larger `context`",
                        ArgumentError::Kind::context_length);
  }

  // Adds the characters of `text` to `count`. `name` is what an error calls it.
  void admit(std::string_view text, const std::string& name, std::size_t& count) const {
    if (text.size() > 4 * characters() || (count += count_letters(text)) > characters())
      refuse("more than " + std::to_string(characters()) + " characters");
    if (const std::size_t valid = valid_bytes(text); valid < text.size())
      throw ArgumentError("prompt", name + " is not valid UTF-8 at byte " + std::to_string(valid));
  }

  // Ever longer beginnings are encoded, until one is too long or the rest is no longer than it.
  std::vector<Token> encode(const Encoder& encoder, std::string_view text) const {
    const std::size_t too_many = context + 256 + 4 * longest_token;  // a cut may add some tokens
    for (std::size_t size = 8 * too_many; 2 * size < text.size(); size *= 2) {
      const std::string_view start = text.substr(0, size);
      if (encoder.encode(start.substr(0, valid_bytes(start))).size() > too_many)
        refuse("more than " + std::to_string(context) + " tokens");
    }
    return fit(encoder.encode(text));
  }

  std::vector<Token> fit(std::vector<Token> tokens) const {
    if (tokens.size() >= context) refuse(std::to_string(tokens.size()) + " tokens");
    return tokens;
  }

  std::size_t context;
  std::size_t longest_token;  // in characters
};

}  // namespace ssdc::text
