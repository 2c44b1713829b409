#include "drafters/branching.h"

namespace ssdc {
namespace {

void add(Tree& tree, int parent, Token token, bool drawn, Evidence evidence) {
  const int twin = tree.find(parent, token);  // from prompt lookup
  if (twin && !drawn) {
    tree.evidence(twin).rank = evidence.rank;
    tree.evidence(twin).confidence = evidence.confidence;
  } else {
    // A draw that repeats a sibling is still a trial: leaving it out would bias the residual.
    evidence.futile = twin != 0;
    tree.add(parent, token, drawn, evidence);
  }
}

}  // namespace

bool branch(Draft& draft, const std::vector<int>& frontier, Proposer& proposer,
            const Manifest& manifest) {
  Tree& tree = draft.tree;
  const bool drawn = draft.request.rule() == Rule::rejection;
  const auto candidates = proposer.propose(draft.request, tree, frontier);
  if (!candidates) return false;

  for (int row = 0; row < static_cast<int>(frontier.size()); ++row) {
    const std::vector<Candidate>& offered = (*candidates)[row];
    const int node = frontier[row];
    const int most = std::min(static_cast<int>(offered.size()), manifest.tree.branching);
    std::vector<float> confidences;
    for (int rank = 0; rank < most; ++rank) confidences.push_back(offered[rank].confidence);
    const int count = std::min(draft.policy->children(tree, node, confidences), most);
    if (!drawn && most > 0)
      for (const int child : tree[node].children)
        tree.evidence(child).contradicted = tree[child].token != offered[0].token;
    for (int rank = 0; rank < count; ++rank)
      add(tree, node, offered[rank].token, drawn, {rank, confidences[rank]});
    if (drawn && count > 0) proposer.send(proposer.distribution(row), draft.slot, node);
  }
  return true;
}

}  // namespace ssdc
