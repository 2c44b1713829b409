// Prompt lookup: where the text's ending has occurred before, offer what followed it then.
#pragma once

#include "drafters/drafter.h"

namespace ssdc {

// The longest earlier occurrence of a text's ending, and the latest of equals.
class Repeat {
 public:
  explicit Repeat(const std::vector<Token>& tokens);

  int match() const { return match_; }  // 0 if there is none
  // Puts what followed it under a node, as one chain of point masses.
  void offer(Tree& tree, int count, int node = 0) const;

 private:
  const std::vector<Token>& tokens_;
  int match_ = 0;
  int next_ = 0;  // the index after it
};

// A repeat may begin with drafted tokens. If one ends at `leaf`, this continues it down to `depth`.
void look_up_below(const Request& request, Tree& tree, int leaf, int depth);

// It must be the first drafter of a round.
class LookupDrafter : public Drafter {
 public:
  void grow(const Drafts& drafts, int batch) override;
};

}  // namespace ssdc
