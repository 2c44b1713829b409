#include "drafters/model_drafter.h"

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

ModelDrafter::ModelDrafter(DraftModel& model, const Manifest& manifest)
    : model_(model), manifest_(manifest) {}

bool ModelDrafter::is_ready(const Request& request, int slot) {
  return model_.holds(request, slot, request.prompt_size);
}

void ModelDrafter::prefill(const Request& request, int slot) {
  model_.decoder.read_chunk(slot, request, request.prompt_size);
}

void ModelDrafter::grow(const Drafts& drafts, int) {
  struct Growth {
    Draft* draft;
    int level;
    std::vector<int> frontier;
  };
  std::vector<Growth> growing;
  const auto go_on = [&](Draft* draft, int level) {
    if (level == draft->depth || model_.is_broken(draft->slot)) return;
    std::vector<int> frontier = draft->policy->frontier(draft->tree, level);
    if (!frontier.empty()) growing.push_back({draft, level, std::move(frontier)});
  };
  for (Draft* draft : drafts) go_on(draft, 0);

  while (!growing.empty()) {
    const std::vector<Growth> now = std::exchange(growing, {});
    std::vector<Pass> passes;
    for (const auto& [draft, level, frontier] : now)
      passes.push_back(level == 0 ? catch_up(*draft, now.size() == 1)
                                  : model_.decoder.cache(draft->slot).nodes(draft->tree, frontier));
    model_.decoder.run(passes);
    for (std::size_t index = 0; index < now.size(); ++index) {
      const auto& [draft, level, frontier] = now[index];
      model_.decoder.show(passes[index]);
      if (branch(*draft, frontier)) {
        go_on(draft, level + 1);
      } else {
        model_.fail(*draft);
        if (level == 0) go_on(draft, 0);
      }
    }
  }
}

void ModelDrafter::accept(const Draft& draft, const Outcome& outcome) {
  model_.decoder.keep(draft.slot, draft.tree, outcome.path);
}

Pass ModelDrafter::catch_up(const Draft& draft, bool alone) {
  const int size = draft.request.size(), most = alone ? manifest_.chunk : manifest_.tree.guesses;
  Cache& cache = model_.decoder.cache(draft.slot);
  cache.rewind(draft.request);
  while (size - cache.held() > most) model_.decoder.read_chunk(draft.slot, draft.request, size - 1);
  return cache.text(draft.request, size);
}

bool ModelDrafter::branch(Draft& draft, const std::vector<int>& frontier) {
  Tree& tree = draft.tree;
  const bool drawn = draft.request.rule() == Rule::rejection;
  const auto candidates = model_.proposer.propose(draft.request, tree, frontier);
  if (!candidates) return false;

  for (int row = 0; row < static_cast<int>(frontier.size()); ++row) {
    const std::vector<Candidate>& offered = (*candidates)[row];
    const int node = frontier[row];
    const int most = std::min(static_cast<int>(offered.size()), manifest_.tree.branching);
    std::vector<float> confidences;
    for (int rank = 0; rank < most; ++rank) confidences.push_back(offered[rank].confidence);
    const int count = std::min(draft.policy->children(tree, node, confidences), most);
    if (!drawn && most > 0)
      for (const int child : tree[node].children)
        tree.evidence(child).contradicted = tree[child].token != offered[0].token;
    for (int rank = 0; rank < count; ++rank)
      add(tree, node, offered[rank].token, drawn, {rank, confidences[rank]});
    if (drawn && count > 0) model_.send(model_.proposer.distribution(row), draft.slot, node);
  }
  return true;
}

}  // namespace ssdc
