// From a draft's logits to children in a tree.
#pragma once

#include "drafters/forced.h"
#include "sampling/proposer.h"

namespace ssdc {

// Puts the first `count` of the draft's candidates under a node.
inline void add_children(Tree& tree, int node, const std::vector<Candidate>& offered, int count,
                         bool drawn) {
  tree.mark_expanded(node);
  if (!drawn && !offered.empty())
    for (const int child : tree[node].children)
      tree.evidence(child).contradicted = tree[child].token != offered[0].token;
  for (int rank = 0; rank < count; ++rank) {
    const auto [token, confidence] = offered[rank];
    const int twin = tree.find(node, token);  // as from prompt lookup
    if (twin && !drawn) {
      tree.evidence(twin).rank = rank;
      tree.evidence(twin).confidence = confidence;
    } else {
      Evidence evidence{rank, confidence};
      // A draw that repeats a sibling is still a trial: leaving it out would bias the residual.
      evidence.futile = twin != 0;
      tree.add(node, token, drawn, evidence);
    }
  }
}

// The same for as many as the policy wants, which it returns.
inline int adopt(Draft& draft, int node, const std::vector<Candidate>& offered,
                 const Manifest& manifest) {
  if (draft.tree.forced_child(node)) {
    draft.tree.mark_expanded(node);
    return 0;
  }
  const int most = std::min(static_cast<int>(offered.size()), manifest.tree.branching);
  std::vector<float> confidences;
  for (int rank = 0; rank < most; ++rank) confidences.push_back(offered[rank].confidence);
  const int count = std::min(draft.policy.children(draft.tree, node, confidences), most);
  add_children(draft.tree, node, offered, count, draft.request.rule() == Rule::rejection);
  return count;
}

// The same for each node of `frontier`. Row i of `draft.logits` must be frontier[i]'s.
// False if they are not finite.
inline bool branch(Draft& draft, const std::vector<int>& frontier, Proposer& proposer,
                   const Manifest& manifest, CandidateLog* log = nullptr) {
  const auto candidates = proposer.propose(draft.request, draft.tree, frontier, {}, {}, log);
  if (!candidates) return false;
  for (int row = 0; row < static_cast<int>(frontier.size()); ++row) {
    const int count = adopt(draft, frontier[row], (*candidates)[row], manifest);
    if (count > 0 && draft.request.rule() == Rule::rejection)
      proposer.send(proposer.distribution(row), draft.slot, frontier[row]);
  }
  add_forced(draft);
  return true;
}

}  // namespace ssdc
