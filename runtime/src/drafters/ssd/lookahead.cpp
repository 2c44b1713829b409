// SSD for adaptive trees. docs/ssd.md explains it.
#include <cmath>

#include "drafters/branching.h"
#include "drafters/draft_model.h"
#include "drafters/lookup.h"
#include "policies/state.h"

namespace ssdc {
namespace {

// One scores the tree, one its likeliest outcomes, and the others draft below those.
constexpr int kPlannedPasses = 6;
constexpr double kPlannedShare = 0.92;  // of the target's time, which should not wait for a pass
constexpr int kLookups = 4;             // of the likeliest nodes, before each pass
constexpr int kLeastWidth = 4;  // if time is short, fewer passes are better than narrower ones

// While the target judges a tree, a copy of it goes on growing where the text is likeliest to go.
// What lies below the true outcome begins the next round's tree. It comes before `DraftModel`,
// which keeps the draft's cache and adds to that tree whatever the policy thinks worth a wait.
class Lookahead final : public Drafter {
 public:
  Lookahead(DraftModel& model, const Manifest& manifest, PolicyState& state)
      : model_(model), manifest_(manifest), state_(state), futures_(manifest.slots) {}

  bool serves(const Request& request) const override {
    return request.speculation == Speculation::lookahead;
  }
  void begin(const Request&, int slot) override { futures_[slot] = {}; }
  void grow(const Drafts& drafts, int) override {
    for (Draft* draft : drafts) {
      const Future future = std::exchange(futures_[draft->slot], {});
      if (future.settled_size != draft->request.size()) continue;  // as in a first round
      const bool hit = future.outcome > 0 && future.offered.count(future.outcome);
      (hit ? draft->stats.cache_hits : draft->stats.cache_misses) += 1;
      if (hit) graft(*draft, 0, future, future.outcome);
    }
  }

  void draft_ahead(const Drafts& drafts, int nodes, const std::atomic<bool>& judged) override {
    Stopwatch watch;
    const double expected = kPlannedShare * state_.target(nodes);
    double spent = 0;
    Drafts going;
    for (Draft* draft : drafts) {
      futures_[draft->slot].tree = draft->tree;
      if (!model_.is_broken(draft->slot)) going.push_back(draft);
    }
    for (int pass = 0; !going.empty() && !judged; ++pass) {
      const int requests = static_cast<int>(going.size());
      const int count = width(pass, requests, expected - spent);
      std::vector<std::pair<Draft*, std::vector<int>>> frontiers;
      std::vector<Pass> passes;
      for (Draft* draft : std::exchange(going, {})) {
        Cache& cache = model_.decoder->cache(draft->slot);
        if (pass == 0) {
          const Sequence& text = draft->request.for_draft();
          cache.rewind(text);
          model_.decoder->extend(draft->slot, text, text.size() - 1);
        }
        if (!model_.decoder->has_room(draft->slot, count)) continue;
        for (int node : likeliest(*draft, pass > 0 ? kLookups : 0)) {
          Tree& tree = futures_[draft->slot].tree;
          look_up_below(draft->request, tree, node, draft->depth);
          while (tree[node].depth < draft->depth && (node = add_forced(draft->request, tree, node)))
            continue;
        }
        std::vector<int> frontier = likeliest(*draft, count);
        if (frontier.empty() || draft->request.cancelled) continue;
        passes.push_back(cache.nodes(futures_[draft->slot].tree, frontier));
        frontiers.emplace_back(draft, std::move(frontier));
      }
      if (!passes.empty()) model_.decoder->run(passes);
      for (std::size_t index = 0; index < passes.size(); ++index) {
        const auto& [draft, frontier] = frontiers[index];
        model_.decoder->select_logits(passes[index]);
        if (expand(*draft, frontier)) going.push_back(draft);
      }
      const double seconds = watch.lap();
      spent += seconds;
      if (!passes.empty() && !judged)
        slowdown_ *= std::pow(std::clamp(seconds / cost(count * requests), 0.7, 1.4), 0.2);
    }
    for (Draft* draft : drafts) draft->stats.guess_seconds += spent;
  }

  void accept(const Draft& draft, const Outcome& outcome) override {
    Future& future = futures_[draft.slot];
    future.outcome = future.tree.find(outcome.path.back(), outcome.token);
    future.settled_size = draft.request.size() + static_cast<int>(outcome.path.size());
    draft.stats.fallback_seconds += outcome.draft_seconds;
  }

 private:
  struct Future {
    Tree tree{0};                                   // the round's nodes keep their numbers
    std::map<int, std::vector<Candidate>> offered;  // by node, for those that have been expanded
    int settled_size = 0;                           // the request's, after that round
    int outcome = 0;                                // its node, if it has one
  };

  // Gives `node` of the draft's tree what was found for `known` in the last round's.
  void graft(Draft& draft, int node, const Future& future, int known) const {
    const auto offered = future.offered.find(known);
    if (offered == future.offered.end() || draft.tree[node].depth >= draft.depth) return;
    adopt(draft, node, offered->second, manifest_);
    for (const int child : std::vector(draft.tree[node].children))
      if (const int twin = future.tree.find(known, draft.tree[child].token))
        graft(draft, child, future, twin);
  }

  // The nodes for each of `requests` in the next pass, or 0 if no pass would end in time.
  int width(int pass, int requests, double seconds_left) const {
    const int passes = std::max(1, kPlannedPasses - pass);
    int count = state_.widest_draft;
    while (count > kLeastWidth && passes * cost(count * requests) > seconds_left) --count;
    while (count > 0 && pass > 0 && cost(count * requests) > seconds_left) --count;
    return count;
  }

  double cost(int nodes) const { return slowdown_ * (*state_.draft)(nodes); }
  std::vector<int> likeliest(const Draft& draft, int count) const {
    const Future& future = futures_[draft.slot];
    const Acceptance& acceptance = state_.history_for(draft.request).acceptance;
    std::vector<double> reach{1};
    std::vector<int> nodes;
    for (const int node : future.tree.all()) {
      const Tree::Node& entry = future.tree[node];
      if (node > 0) reach.push_back(reach[entry.parent] * acceptance(entry.evidence));
      if (entry.depth < draft.depth && !future.offered.count(node)) nodes.push_back(node);
    }
    // Ties keep their order, so a parent stays ahead of its children.
    std::stable_sort(nodes.begin(), nodes.end(), [&](int a, int b) { return reach[a] > reach[b]; });
    nodes.resize(std::min<std::size_t>(nodes.size(), count));
    return nodes;
  }

  // False if the draft's logits were not finite.
  bool expand(Draft& draft, const std::vector<int>& nodes) {
    Future& future = futures_[draft.slot];
    auto candidates = model_.proposer.propose(draft.request, future.tree, nodes);
    if (!candidates) {
      model_.fail(draft);
      return false;
    }
    for (std::size_t row = 0; row < nodes.size(); ++row) {
      const auto& offered = future.offered[nodes[row]] = std::move((*candidates)[row]);
      add_children(future.tree, nodes[row], offered, static_cast<int>(offered.size()), false);
    }
    return true;
  }

  DraftModel& model_;
  const Manifest& manifest_;
  PolicyState& state_;
  std::vector<Future> futures_;  // by slot
  double slowdown_ = 1;          // of the draft's passes, when they run beside the target's
};

}  // namespace

std::unique_ptr<Drafter> make_ssd_lookahead(DraftModel& model, const Manifest& manifest,
                                            PolicyState& state) {
  return std::make_unique<Lookahead>(model, manifest, state);
}

}  // namespace ssdc
