// The same tree in every round, of the recipe's depth and nodes.
#pragma once

#include "bundle/manifest.h"
#include "policies/policy.h"

namespace ssdc {

// The draft's first choices make a chain to the full depth, and the other nodes go to the side
// branches that a typical draft makes likeliest.
class FixedPolicy : public Policy {
 public:
  explicit FixedPolicy(const TreeLimits& limits);

  std::vector<int> frontier(const Tree& tree, int depth) override;
  int children(const Tree& tree, int node, const std::vector<float>& confidences) override;

 private:
  // The node of `shape_` that stands where `node` does in `tree`.
  int counterpart(const Tree& tree, int node) const;

  Tree shape_{0};
};

}  // namespace ssdc
