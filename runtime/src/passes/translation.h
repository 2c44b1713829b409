// A request's text as a draft with another tokenizer reads it.
#pragma once

#include "bundle/manifest.h"
#include "passes/sequence.h"

namespace ssdc {

// The draft spells each of the target's tokens as one or more pieces. Its graph takes the target's
// id for the last of them, so trees need no translating, and only the earlier ones are added here.
class Translation {
 public:
  Translation(const Sequence& original, const Manifest& manifest)
      : pieces_(*manifest.draft->pieces),
        context_(manifest.context),
        text_{pieces_.opening, 0, original.salt} {
    for (const Token token : original.tokens) append(token);
    text_.prompt_size = text_.size();
  }

  const Sequence& text() const { return text_; }

  void append(Token token) {
    const auto leading = pieces_.leading.begin();
    std::vector<Token>& tokens = text_.tokens;
    tokens.insert(tokens.end(), leading + pieces_.starts[token],
                  leading + pieces_.starts[token + 1]);
    tokens.push_back(token);
    if (text_.size() <= context_) return;
    // The draft may need more tokens for a text than the target does. It then forgets half of it.
    const int dropped = text_.size() - context_ / 2 - 1;
    const auto first = tokens.begin() + pieces_.opening.size();
    tokens.erase(first, first + dropped);
    text_.prompt_size = std::max(0, text_.prompt_size - dropped);
  }

 private:
  const Pieces& pieces_;
  const int context_;
  Sequence text_;
};

}  // namespace ssdc
