// Text to ids, in the stages of `tokenizers`: added tokens, normalising, splitting and merging.
#pragma once

#include "text/bpe.h"
#include "text/composer.h"
#include "text/finder.h"
#include "text/pattern.h"

namespace ssdc::text {

struct AddedToken {
  Token token;
  std::string_view name;
  bool is_special, is_normalised, strips_left, strips_right;
  std::string sought{};  // its name, as the text that it is looked for in has it
};

struct AddedTokens {
  void add(const AddedToken& token) {
    (token.is_normalised ? normalised : raw).add(token.sought, all.size());
    all.push_back(token);
  }

  std::vector<AddedToken> all;
  Finder raw, normalised;
};

class Encoder {
 public:
  explicit Encoder(Reader& tables);

  std::vector<Token> encode(std::string_view text) const { return encode(text, added_); }
  // As if the tokenizer had these added tokens and no others.
  std::vector<Token> encode(std::string_view text, const AddedTokens& added) const;

  const AddedTokens& added() const { return added_; }

 private:
  // Of the normaliser, or of the pre-tokenizer.
  struct Step {
    enum Kind { compose, replace, prepend, ensure, ensure_first, split };
    enum Match { isolated, removed, joins_previous, joins_next };

    explicit Step(Reader& tables);
    std::string rewrite(std::string_view text, bool is_first) const;

    Kind kind;
    std::string_view old, fresh;  // what it takes out, and what it puts in
    Match match = isolated;
    bool inverts = false;
    std::optional<Pattern> pattern;
    std::optional<Composer> composer;
  };

  struct Output {
    std::vector<Token> tokens;
    Bpe::Scratch scratch;
  };

  static std::vector<Step> read_steps(Reader& tables);
  // `is_first` says that the piece begins the whole text.
  std::string normalised(std::string_view piece, bool is_first) const;
  void encode_piece(std::size_t step, std::string_view piece, bool is_first, Output& output) const;

  std::vector<Step> normaliser_, pre_tokenizer_;
  Bpe model_;
  AddedTokens added_;
};

}  // namespace ssdc::text
