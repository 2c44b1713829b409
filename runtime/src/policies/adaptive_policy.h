// Drafts for as long as that is expected to raise the tokens a second.
#pragma once

#include <set>

#include "policies/policy.h"
#include "policies/state.h"

namespace ssdc {

// A node's reach, the chance that the target accepts it and its ancestors, is the number of
// tokens that it is expected to add. Time is priced in tokens, at the rate now being achieved, and
// any work is done whose tokens exceed its price. That maximises the rate over many rounds.
class AdaptivePolicy : public Policy {
 public:
  AdaptivePolicy(const TreeLimits& limits, const Request& request,
                 std::shared_ptr<PolicyState> state);

  void begin_round(int batch, int depth) override;
  int lookups(int match, int available) override;
  std::vector<int> frontier(const Tree& tree, int pass) override;
  int children(const Tree& tree, int node, const std::vector<float>& confidences) override;
  bool prunes() const override { return !commits_; }
  std::vector<int> select(const Tree& tree) override;
  void learn(const Tree& tree, const Outcome& outcome) override;

 private:
  // The seconds of a pass in which each request of the batch has this many tokens. So a fuller
  // batch makes a node dearer, and trees shrink.
  double target_cost(int tokens) const { return state_->target(tokens * batch_); }
  double draft_cost(int tokens, int pass) const;
  double price(double seconds) const;
  // The reach below which a node costs the target more than it brings.
  double threshold() const;
  double reach(const Tree& tree, int node) const;
  // The tokens, net of the target's price, that asking the draft about a node should bring.
  double worth_expanding(const Tree& tree, int node) const;
  // Those that the draft has not been asked about, and that this pass could take.
  std::vector<int> open_nodes(const Tree& tree, int pass) const;
  bool is_time_to_probe() const;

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
