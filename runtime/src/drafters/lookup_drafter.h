// Prompt lookup: where the text's ending has occurred before, offer what followed it then.
#pragma once

#include "drafters/drafter.h"

namespace ssdc {

// The longest earlier occurrence of a text's ending, and the latest of equals.
class Repeat {
 public:
  explicit Repeat(const std::vector<Token>& tokens);

  int match() const { return match_; }  // 0 if there is none
  // Puts what followed it under the root, as one chain of point masses.
  void offer(Tree& tree, int count) const;

 private:
  const std::vector<Token>& tokens_;
  int match_ = 0;
  int next_ = 0;  // the index after it
};

// It must be the first drafter of a round.
class LookupDrafter : public Drafter {
 public:
  void grow(const Drafts& drafts, int batch) override;
};

}  // namespace ssdc
