// A bundle's text tables: all that turns its prompts into ids, and its ids into text.
#pragma once

#include <map>

#include "ssdc/text.h"
#include "text/decoder.h"

namespace ssdc::text {

class Tables {
 public:
  // Throws BundleError if they are damaged or newer, or hold only the reason why there are none.
  Tables(std::string data, std::size_t context);
  ~Tables();

  std::vector<Token> encode(std::string_view text) const;
  std::vector<Token> encode(const std::vector<Message>& messages, bool parse_special) const;
  // The special tokens that are spelt like one of `texts`. They decode to nothing.
  std::vector<Token> special_tokens(const std::vector<std::string>& texts) const;
  const Decoder& decoder() const;

  // Refuses chats from now on, unless their tables were made from this `Manifest::chat_sources`.
  void require_chat_sources(const std::map<std::string, std::string>& sources);
  const std::string& chat_refusal() const;  // empty if it takes chats

 private:
  struct Parts;
  const std::unique_ptr<Parts> parts_;
};

}  // namespace ssdc::text
