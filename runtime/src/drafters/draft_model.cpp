#include "drafters/draft_model.h"

#include "drafters/branching.h"
#include "drafters/lookup.h"
#include "passes/ensemble.h"

namespace ssdc {
namespace {

// Where the draft's first choices lead.
int favourite(const Tree& tree, int node = 0) {
  for (const int child : tree[node].children)
    if (tree[child].evidence.rank == 0 || tree[child].evidence.forced)
      return favourite(tree, child);
  return node;
}

}  // namespace

std::unique_ptr<LearnedDrafter> make_draft_model(Executor& executor, const Manifest& manifest) {
  const ModelSpec& spec = *manifest.draft;
  return std::make_unique<DraftModel>(
      executor, manifest,
      spec.is_member() ? std::make_unique<MemberDecoder>(executor, manifest, names::DRAFT, spec)
                       : std::make_unique<Decoder>(executor, manifest, names::DRAFT, spec));
}

DraftModel::DraftModel(Executor& draft_executor, const Manifest& manifest,
                       std::unique_ptr<Decoder> own)
    : CachedDrafter(std::move(own)),
      executor(draft_executor),
      proposer(executor, manifest),
      manifest_(manifest),
      log_(executor, manifest) {}

void DraftModel::grow(const Drafts& drafts, int) {
  log_.clear();
  grow_levels(drafts, /*may_log=*/true);
  Drafts failed;
  for (Draft* draft : drafts) {
    if (log_.resolve(draft->tree)) continue;
    draft->tree = Tree(draft->tree[0].token);
    fail(*draft);
    failed.push_back(draft);
  }
  grow_levels(failed, /*may_log=*/false);
}

void DraftModel::grow_levels(const Drafts& drafts, bool may_log) {
  std::vector<Growth> growing;
  const auto go_on = [&](Draft* draft, int level) {
    if (Growth growth = next_growth(*draft, level); !growth.frontier.empty())
      growing.push_back(std::move(growth));
  };
  for (Draft* draft : drafts) go_on(draft, 0);

  while (!growing.empty()) {
    const std::vector<Growth> now = std::exchange(growing, {});
    std::vector<Pass> passes;
    for (const auto& [draft, is_first, level, frontier] : now)
      passes.push_back(is_first ? catch_up(*draft, frontier, now.size() == 1)
                                : decoder->cache(draft->slot).nodes(draft->tree, frontier));
    decoder->run(passes);
    for (std::size_t index = 0; index < now.size(); ++index) {
      const auto& [draft, is_first, level, frontier] = now[index];
      decoder->select_logits(passes[index]);
      const bool logs = may_log && draft->policy.is_blind() && log_.serves(draft->request);
      if (branch(*draft, frontier, proposer, manifest_, logs ? &log_ : nullptr)) {
        if (draft->policy.prunes())
          look_up_below(draft->request, draft->tree, favourite(draft->tree), draft->depth);
        go_on(draft, level + 1);
      } else {
        fail(*draft);
        if (is_first) go_on(draft, 0);
      }
    }
  }
}

DraftModel::Growth DraftModel::next_growth(Draft& draft, int level) const {
  Growth growth{&draft, level == 0, level, {}};
  for (; growth.level < draft.depth && !is_broken(draft.slot); ++growth.level) {
    const std::vector<int> nodes = draft.policy.frontier(draft.tree, growth.level);
    if (nodes.empty()) break;
    growth.frontier.insert(growth.frontier.end(), nodes.begin(), nodes.end());
    // Nodes whose children are forced need no logits, so they wait for a pass that does.
    const int room = decoder->widest_span() - static_cast<int>(growth.frontier.size());
    if (!draft.tree.are_forced(nodes) || decoder->waits_for_parents() || draft.policy.prunes() ||
        room < manifest_.tree.frontier)
      return growth;
  }
  return {};
}

void DraftModel::accept(const Draft& draft, const Outcome& outcome) {
  decoder->keep(draft.slot, draft.tree, outcome.path);
}

std::vector<float> DraftModel::logits(int slot, const Request& request, const Tree& tree) {
  decoder->read_prompt(slot, request.for_draft());
  return decoder->logits(slot, tree);
}

Pass DraftModel::catch_up(const Draft& draft, const std::vector<int>& frontier, bool alone) {
  const Sequence& text = draft.request.for_draft();
  const int size = text.size();
  const int others = static_cast<int>(frontier.size()) - 1;
  const int most = alone && others == 0 ? manifest_.chunk : decoder->widest_span() - others;
  Cache& cache = decoder->cache(draft.slot);
  decoder->rewind(draft.slot, text);
  while (size - cache.held() > most) decoder->read_chunk(draft.slot, text, size - 1);
  return cache.text_and_nodes(text, draft.tree, frontier);
}

}  // namespace ssdc
