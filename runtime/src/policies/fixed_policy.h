// The same tree in every round, of the recipe's depth and nodes.
#pragma once

#include "bundle/manifest.h"
#include "policies/policy.h"

namespace ssdc {

// The draft's first choices make a chain to the full depth, and the other nodes go to the side
// branches that a typical draft makes likeliest.
class FixedPolicy : public Policy {
 public:
  explicit FixedPolicy(const TreeLimits& limits) {
    std::vector<double> reach{1};  // the chance that each node is accepted
    const auto next_child = [&](int node) {
      const std::size_t rank = shape_[node].children.size();
      const bool fits =
          shape_[node].depth < limits.depth && static_cast<int>(rank) < limits.branching;
      return fits ? reach[node] * typical_acceptance(rank) : 0;
    };
    while (shape_.size() <= limits.nodes) {
      int parent = shape_.size() - 1;
      if (shape_.size() > limits.depth)
        for (const int node : shape_.all())
          if (next_child(node) > next_child(parent)) parent = node;
      if (next_child(parent) == 0) break;  // a tiny vocabulary can leave no room
      reach.push_back(next_child(parent));
      shape_.add(parent, 0, false);
    }
  }

  std::vector<int> frontier(const Tree& tree, int depth) override {
    std::vector<int> nodes;
    for (const int node : tree.all())
      if (tree[node].depth == depth && children(tree, node, {}) > 0) nodes.push_back(node);
    return nodes;
  }

  int children(const Tree& tree, int node, const std::vector<float>&) override {
    return static_cast<int>(shape_[counterpart(tree, node)].children.size());
  }

  bool is_blind() const override { return true; }
  bool takes_forced(const Tree& tree, int node) override { return children(tree, node, {}) > 0; }

 private:
  // How often the target takes the draft's choice of each rank: 0.68, 0.12, 0.04, 0.02 and so on,
  // a fit to SmolLM2 1.7B with 135M.
  static double typical_acceptance(std::size_t rank) {
    return rank == 0 ? 0.68 : 0.24 / static_cast<double>(rank * (rank + 1));
  }

  // The node of `shape_` that stands where `node` does in `tree`.
  int counterpart(const Tree& tree, int node) const {
    if (node == 0) return 0;
    const std::vector<int>& siblings = tree[tree[node].parent].children;
    const auto rank = std::find(siblings.begin(), siblings.end(), node) - siblings.begin();
    return shape_[counterpart(tree, tree[node].parent)].children[rank];
  }

  Tree shape_{0};
};

}  // namespace ssdc
