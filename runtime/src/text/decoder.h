// Ids to text, without the special tokens.
#pragma once

#include "text/reader.h"

namespace ssdc::text {

class Decoder {
 public:
  explicit Decoder(Reader& tables) : stripped_(tables.number(1)), spellings_(tables.count()) {
    for (std::string_view& spelling : spellings_) spelling = tables.bytes();
    is_byte_.resize(spellings_.size());
    for (const Token token : tables.tokens()) {
      if (spelling(token).size() != 1) damaged("a byte's token is not one byte");
      is_byte_[token] = true;
    }
  }

  // Empty for a special token, and for an id that pads the vocabulary.
  std::string_view spelling(Token token) const {
    return static_cast<std::size_t>(token) < spellings_.size() ? spellings_[token] : "";
  }

  // Whether it is one of SentencePiece's tokens for text outside its vocabulary. A run of them is
  // decoded as one: a single bad byte turns every byte of it into kBroken.
  bool is_byte(Token token) const { return !spelling(token).empty() && is_byte_[token]; }

  std::u32string decode(const std::vector<Token>& tokens) const {
    std::string bytes;
    std::size_t run = 0;  // the length of the one that ends `bytes`
    const auto end_run = [&] {
      const std::size_t start = bytes.size() - run;
      if (valid_bytes(std::string_view(bytes).substr(start)) < run)
        bytes.replace(start, run, run, '\xFF');
      run = 0;
    };
    for (const Token token : tokens) {
      if (spelling(token).empty()) continue;
      is_byte(token) ? void(++run) : end_run();
      bytes += spelling(token);
    }
    end_run();
    return letters_of(std::string_view(bytes).substr(starts_with(bytes, " ") ? stripped_ : 0));
  }

 private:
  std::size_t stripped_;  // spaces at the start of a text
  std::vector<std::string_view> spellings_;
  std::vector<bool> is_byte_;
};

}  // namespace ssdc::text
