// Where a request's mask allows one token only, that token is drafted with no model's help.
#pragma once

#include "drafters/drafter.h"

namespace ssdc {

// Gives a node the child that its mask forces, and returns that child, or 0 if there is none.
inline int add_forced(const Request& request, Tree& tree, int node) {
  const auto token = request.masks ? request.masks->after(tree, node).forced : std::nullopt;
  if (!token) return 0;
  int child = tree.find(node, *token);
  if (!child && tree[node].children.empty()) child = tree.add(node, *token, false);
  if (child) tree.evidence(child).forced = true;
  return child;
}

// The same all over a draft's tree, as far as its policy has a use for them.
inline void add_forced(Draft& draft) {
  Tree& tree = draft.tree;
  for (int node = 0; draft.request.masks && node < tree.size(); ++node)
    if (tree[node].depth < draft.depth && !tree.forced_child(node) &&
        draft.policy.takes_forced(tree, node))
      add_forced(draft.request, tree, node);
}

// It comes just before the learned drafter, which goes on from the end of what is forced.
class ForcedDrafter : public Drafter {
 public:
  void grow(const Drafts& drafts, int) override {
    for (Draft* draft : drafts) add_forced(*draft);
  }
};

}  // namespace ssdc
