// From a draft's logits to children in a tree.
#pragma once

#include "drafters/drafter.h"
#include "drafters/proposer.h"

namespace ssdc {

// Gives each node of `frontier` the children that the policy wants. Row i of `draft.logits` must
// be frontier[i]'s. False if they are not finite.
bool branch(Draft& draft, const std::vector<int>& frontier, Proposer& proposer,
            const Manifest& manifest);

}  // namespace ssdc
