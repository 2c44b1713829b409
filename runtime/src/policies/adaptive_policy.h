// Drafts for as long as that is expected to raise the tokens a second.
#pragma once

#include <set>
#include <utility>

#include "policies/policy.h"
#include "policies/state.h"

namespace ssdc {

inline constexpr std::size_t kProposalsKept = 32;
// While the draft does not pay, it is still tried for about this share of the time.
inline constexpr double kProbeShare = 0.012;
// Ranking one node's candidates, as a share of the heads' pass.
inline constexpr double kRankingShare = 0.05;

// The count of leading `gains` that most exceeds its cost, or 0 if none does.
template <class Cost>
inline int best_count(const std::vector<double>& gains, Cost cost) {
  int best = 0;
  double sum = 0, most = 0;
  for (int count = 1; count <= static_cast<int>(gains.size()); ++count) {
    sum += gains[count - 1];
    if (const double net = sum - cost(count); net > most) most = net, best = count;
  }
  return best;
}

// Ties keep their order, so a parent stays ahead of its children.
inline void sort_by(std::vector<int>& nodes, const std::vector<double>& values) {
  std::stable_sort(nodes.begin(), nodes.end(), [&](int a, int b) { return values[a] > values[b]; });
}

// A node's reach, the chance that the target accepts it and its ancestors, is the number of
// tokens that it is expected to add. Time is priced in tokens, at the rate now being achieved, and
// any work is done whose tokens exceed its price. That maximises the rate over many rounds.
class AdaptivePolicy : public Policy {
 public:
  AdaptivePolicy(const TreeLimits& limits, const Request& request,
                 std::shared_ptr<PolicyState> state)
      : limits_(limits),
        commits_(request.rule() == Rule::rejection),
        mixes_depths_(!commits_ && state->reach == Reach::any_nodes),
        state_(std::move(state)),
        history_(state_->history_for(request)) {}

  void begin_round(int batch, int depth) override {
    deepest_ = depth;
    batch_ = state_->timed ? batch : 1;  // other requests must not sway one that is to repeat
  }

  int lookups(int match, int available) override {
    if (!commits_) return available;
    const double least = threshold();
    double chance = 1;
    for (int count = 0; count < available; ++count) {
      chance *= history_.acceptance({-1, 0, match + count});
      if (chance < least) return count;
    }
    return available;
  }

  std::vector<int> frontier(const Tree& tree, int pass) override {
    if (pass == 0) {
      computed_.clear();
      draft_cost_ = 0;
    }
    std::vector<int> open = open_nodes(tree, pass);
    std::vector<double> worth(tree.size());
    for (const int node : open) worth[node] = worth_expanding(tree, node);
    sort_by(open, worth);

    // The draft's scratch holds `nodes` rows, and a committed tree needs room for the children.
    const int used = std::max(static_cast<int>(computed_.size()), commits_ ? tree.size() - 1 : 0);
    const std::size_t room =
        std::min(mixes_depths_ ? state_->widest_draft : limits_.frontier, limits_.nodes - used);
    std::vector<int> nodes;
    std::vector<double> gains;
    std::set<int> taken = computed_;
    for (const int node : open) {
      std::vector<int> needed = tree.path(node);
      needed.erase(needed.begin(), std::find_if(needed.begin(), needed.end(),
                                                [&](int above) { return !taken.count(above); }));
      if (nodes.size() + needed.size() > room) continue;
      for (const int next : needed) {
        taken.insert(next);
        nodes.push_back(next);
        gains.push_back(worth[next]);
      }
    }
    int count = best_count(gains, [&](int width) { return price(draft_cost(width, pass)); });
    probing_ = !tree[0].expanded && count == 0 && !nodes.empty() && is_time_to_probe();
    if (probing_) count = 1;

    nodes.resize(count);
    computed_.insert(nodes.begin(), nodes.end());
    const bool is_put_off = state_->reach == Reach::any_nodes && tree.are_forced(nodes);
    if (count > 0 && !is_put_off) draft_cost_ += draft_cost(count, pass);
    return nodes;
  }

  int children(const Tree& tree, int node, const std::vector<float>& confidences) override {
    history_.proposals.push_back(confidences);
    if (history_.proposals.size() > kProposalsKept) history_.proposals.pop_front();
    const int offered = static_cast<int>(confidences.size());
    if (!commits_) return offered;

    const int siblings = static_cast<int>(tree[node].children.size());
    const int most =
        std::min({offered, limits_.branching - siblings, limits_.nodes + 1 - tree.size()});
    const double parent = reach(tree, node), least = threshold();
    int count = probing_ ? std::min(1, most) : 0;  // only a trial shows how a draw would have fared
    while (count < most && parent * history_.acceptance({count, confidences[count]}) > least)
      ++count;
    return count;
  }

  bool takes_forced(const Tree& tree, int node) override {
    return (!commits_ || tree.size() <= limits_.nodes) && reach(tree, node) > threshold();
  }

  bool prunes() const override { return !commits_; }
  std::vector<int> select(const Tree& tree) override {
    selected_ = tree.size();
    if (commits_) return tree.all();
    std::vector<int> order = tree.all();
    std::vector<double> reaches;
    for (const int node : order) reaches.push_back(reach(tree, node));
    sort_by(order, reaches);

    std::vector<int> nodes{0};
    std::vector<double> gains;
    std::vector<int> room(tree.size());  // for further children; none until the node is taken
    room[0] = limits_.branching;
    for (const int node : order) {
      if (node == 0 || room[tree[node].parent] == 0) continue;
      if (static_cast<int>(gains.size()) == limits_.nodes) break;
      room[tree[node].parent] -= 1;
      room[node] = limits_.branching;
      nodes.push_back(node);
      gains.push_back(reaches[node]);
    }
    selected_ = 1 + best_count(gains, [&](int count) {
                  return price(target_cost(count + 1) - target_cost(1));
                });
    nodes.resize(selected_);
    return nodes;
  }

  void learn(const Tree& tree, const Outcome& outcome) override {
    // Where a match decides, even a child that was pruned shows whether it would have been right.
    history_.acceptance.age();
    for (std::size_t index = 0; index < outcome.path.size(); ++index) {
      const int next = index + 1 < outcome.path.size() ? outcome.path[index + 1] : 0;
      const Token token = next ? tree[next].token : outcome.token;
      for (const int child : tree[outcome.path[index]].children)
        if (!tree[child].evidence.futile)
          history_.acceptance.learn(tree[child].evidence,
                                    commits_ ? child == next : tree[child].token == token);
    }

    const double drafting = std::exchange(draft_cost_, 0);
    const double cost = target_cost(selected_) + drafting;
    Rates& rates = history_.rates[batch_];
    for (Rate* rate : {&rates.long_run, &rates.short_run})
      rate->add(static_cast<double>(outcome.path.size()), cost);
    history_.seconds_since_drafting = tree[0].expanded ? 0 : history_.seconds_since_drafting + cost;

    if (!state_->timed || !outcome.timed) return;
    state_->target.observe(outcome.judged, outcome.target_seconds);
    // A probe also catches up with every token since the last, so it is no fair sample.
    if (drafting > 0 && !probing_) state_->draft->observe_total(drafting, outcome.draft_seconds);
  }

 private:
  // The seconds of a pass in which each request of the batch has this many tokens. So a fuller
  // batch makes a node dearer, and trees shrink.
  double target_cost(int tokens) const { return state_->target(tokens * batch_); }
  double draft_cost(int tokens, int pass) const {
    const Costs& costs = *state_->draft;
    if (state_->reach == Reach::all_levels && pass > 0)
      return kRankingShare * costs(1) * tokens * batch_;
    return costs(tokens * batch_);
  }

  double price(double seconds) const {
    // After a stretch of copying the long run overstates time's worth, so the short run caps it.
    const Rates& rates = history_.rates[batch_];
    const double rate = std::min(rates.long_run(), 1.3 * rates.short_run());
    return seconds * std::max(rate, 1 / target_cost(1));
  }

  // The reach below which a node costs the target more than it brings.
  double threshold() const {
    const int half = (limits_.nodes + 1) / 2;
    // Where width is free, the size of the tree is what runs out.
    return std::max(price(target_cost(half + 1) - target_cost(1)) / half, 0.5 / limits_.nodes);
  }

  double reach(const Tree& tree, int node) const {
    double chance = 1;
    for (; node > 0; node = tree[node].parent) chance *= history_.acceptance(tree[node].evidence);
    return chance;
  }

  // The tokens, net of the target's price, that asking the draft about a node should bring.
  double worth_expanding(const Tree& tree, int node) const {
    // Level by level, the way to what follows a forced token is through its parent.
    if (const int child = mixes_depths_ ? 0 : tree.forced_child(node))
      return tree[child].depth < deepest_ ? worth_expanding(tree, child) : 0;
    double open = reach(tree, node);  // the chance of getting here and not following a lookup
    for (const int child : tree[node].children)
      open *= 1 - history_.acceptance(tree[child].evidence);
    const double least = threshold();
    if (open <= least) return 0;
    double total = 0;
    for (const std::vector<float>& confidences : history_.proposals)
      for (int rank = 0; rank < static_cast<int>(confidences.size()); ++rank)
        total += std::max(0.0, open * history_.acceptance({rank, confidences[rank]}) - least);
    return total / static_cast<double>(history_.proposals.size());
  }

  // Those that the draft has not been asked about, and that this pass could take.
  std::vector<int> open_nodes(const Tree& tree, int pass) const {
    std::vector<int> nodes;
    for (const int node : tree.all()) {
      const Tree::Node& entry = tree[node];
      const bool is_next = entry.depth == pass && (node == 0 || computed_.count(entry.parent));
      if (!entry.expanded && entry.depth < deepest_ && (mixes_depths_ || is_next))
        nodes.push_back(node);
    }
    return nodes;
  }

  bool is_time_to_probe() const {
    return history_.seconds_since_drafting * kProbeShare > draft_cost(1, 0);
  }

  const TreeLimits limits_;
  // Under rejection sampling a node that has joined the tree must be judged. Otherwise any
  // pruning is exact, so drafters offer all they have and `select` chooses.
  const bool commits_;
  // Whether a pass may take nodes of any depth, so that one pass can weigh a whole lookup.
  const bool mixes_depths_;
  const std::shared_ptr<PolicyState> state_;
  RuleHistory& history_;

  // Of the present round.
  int batch_ = 1;
  int selected_ = 1;
  int deepest_ = 0;
  std::set<int> computed_;  // by the draft
  double draft_cost_ = 0;
  bool probing_ = false;
};

}  // namespace ssdc
