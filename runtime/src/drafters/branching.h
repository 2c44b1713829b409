// From a draft's logits to children in a tree.
#pragma once

#include "drafters/drafter.h"
#include "sampling/proposer.h"

namespace ssdc {

// Puts the first `count` of the draft's candidates under a node.
void add_children(Tree& tree, int node, const std::vector<Candidate>& offered, int count,
                  bool drawn);

// The same for as many as the policy wants, which it returns.
int adopt(Draft& draft, int node, const std::vector<Candidate>& offered, const Manifest& manifest);

// The same for each node of `frontier`. Row i of `draft.logits` must be frontier[i]'s.
// False if they are not finite.
bool branch(Draft& draft, const std::vector<int>& frontier, Proposer& proposer,
            const Manifest& manifest);

}  // namespace ssdc
