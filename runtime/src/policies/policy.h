// A policy decides how much to draft.
#pragma once

#include "tree.h"

namespace ssdc {

// The tree grows a level at a time, and a node that has joined it stays. A policy is shown the
// candidates' confidences but not their tokens, so it cannot bias rejection sampling.
class Policy {
 public:
  virtual ~Policy() = default;

  // The nodes at `depth` for which the draft should propose children. None ends the drafting.
  virtual std::vector<int> frontier(const Tree& tree, int depth) = 0;
  // How many of its leading candidates `node` takes.
  virtual int children(const Tree& tree, int node, const std::vector<float>& confidences) = 0;
};

}  // namespace ssdc
