// What the adaptive policy knows of a device and a pair of models.
#pragma once

#include <deque>

#include "passes/request.h"
#include "policies/acceptance.h"
#include "policies/costs.h"
#include "policies/policy.h"

namespace ssdc {

// The budgets for timing their passes, which every load waits for. Rounds refine the costs later.
inline constexpr double kTargetSeconds = 0.3, kDraftSeconds = 0.1;

// A platform gets room for the tree that costs a little over two plain passes.
inline double assumed_node(const Manifest& manifest) { return 1.2 / manifest.tree.nodes; }

// Tokens a second, over recent rounds.
class Rate {
 public:
  explicit Rate(double memory) : memory_(memory) {}

  void add(double tokens, double seconds) {
    tokens_ = tokens_ * memory_ + tokens;
    seconds_ = seconds_ * memory_ + seconds;
  }

  double operator()() const { return seconds_ > 0 ? tokens_ / seconds_ : 0; }

 private:
  double memory_;  // the weight that the past keeps at each round
  double tokens_ = 0;
  double seconds_ = 0;
};

struct Rates {
  Rate long_run{0.97};
  Rate short_run{0.7};
};

// What differs between greedy decoding and each rule of sampling.
struct RuleHistory {
  Acceptance acceptance;
  // The confidences of the draft's latest proposals, as a sample of what its next will be.
  std::deque<std::vector<float>> proposals = {{0.95f}, {0.8f, 0.1f}, {0.5f, 0.2f}, {0.3f, 0.2f}};
  std::map<int, Rates> rates;  // of one request, by the size of its batch
  double seconds_since_drafting = 0;
};

struct PolicyState {
  // With `is_timed`, costs are measured on this device. Otherwise they follow from the manifest
  // alone, for requests in which nothing may vary between runs. `draft_model` may be null.
  PolicyState(const Manifest& manifest, Timeable& target_model, Timeable* draft_model,
              Reach draft_reach, bool is_timed)
      : timed(is_timed),
        reach(draft_reach),
        widest_draft(reach == Reach::all_levels
                         ? 1
                         : std::max(manifest.tree.frontier, manifest.tree.guesses)),
        target(timed ? Costs::measure(target_model, manifest.slots * (manifest.tree.nodes + 1),
                                      kTargetSeconds)
                     : Costs::assume(target_model, manifest.target, manifest.tree.nodes + 1, 1,
                                     assumed_node(manifest))) {
    if (!draft_model) return;
    const double pass = assumed_draft_pass(manifest);
    draft = timed ? Costs::measure(*draft_model, manifest.slots * widest_draft, kDraftSeconds)
                  : Costs::assume(*draft_model, *manifest.draft, widest_draft, pass,
                                  pass * assumed_node(manifest));
  }

  RuleHistory& history_for(const Request& request) {
    return histories[request.options.temperature == 0 ? Rule::greedy : request.rule()];
  }

  const bool timed;
  const Reach reach;
  const int widest_draft;  // the most nodes of one request in a pass of the draft
  Costs target;
  std::optional<Costs> draft;
  std::map<Rule, RuleHistory> histories;
};

}  // namespace ssdc
