#include "drafters/model_drafter.h"

#include "drafters/branching.h"
#include "drafters/lookup_drafter.h"

namespace ssdc {
namespace {

// Where the draft's first choices lead.
int favourite(const Tree& tree, int node = 0) {
  for (const int child : tree[node].children)
    if (tree[child].evidence.rank == 0) return favourite(tree, child);
  return node;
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
      passes.push_back(level == 0 ? catch_up(*draft, frontier, now.size() == 1)
                                  : model_.decoder.cache(draft->slot).nodes(draft->tree, frontier));
    model_.decoder.run(passes);
    for (std::size_t index = 0; index < now.size(); ++index) {
      const auto& [draft, level, frontier] = now[index];
      model_.decoder.show(passes[index]);
      if (branch(*draft, frontier, model_.proposer, manifest_)) {
        if (draft->policy->prunes())
          look_up_below(draft->request, draft->tree, favourite(draft->tree), draft->depth);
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

Pass ModelDrafter::catch_up(const Draft& draft, const std::vector<int>& frontier, bool alone) {
  const int size = draft.request.size();
  const int others = static_cast<int>(frontier.size()) - 1;
  const int most = alone && others == 0 ? manifest_.chunk : model_.decoder.widest_span() - others;
  Cache& cache = model_.decoder.cache(draft.slot);
  cache.rewind(draft.request);
  while (size - cache.held() > most) model_.decoder.read_chunk(draft.slot, draft.request, size - 1);
  return cache.text_and_nodes(draft.request, draft.tree, frontier);
}

}  // namespace ssdc
