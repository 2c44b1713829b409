#include "policies/state.h"

namespace ssdc {
namespace {

constexpr double kTargetSeconds = 1, kDraftSeconds = 0.2;  // the budgets for timing their passes

// A platform gets room for the tree that costs a little over two plain passes.
double assumed_node(const Manifest& manifest) { return 1.2 / manifest.tree.nodes; }

}  // namespace

PolicyState::PolicyState(const Manifest& manifest, Timeable& target_model, Timeable* draft_model,
                         Reach draft_reach, bool is_timed)
    : timed(is_timed),
      reach(draft_reach),
      widest_draft(
          reach == Reach::all_levels ? 1 : std::max(manifest.tree.frontier, manifest.tree.guesses)),
      target(
          timed ? Costs::measure(target_model, manifest.slots * (manifest.tree.nodes + 1),
                                 kTargetSeconds)
                : Costs::assume(target_model, manifest.tree.nodes + 1, 1, assumed_node(manifest))) {
  if (!draft_model) return;
  const double pass = assumed_draft_pass(manifest);
  draft = timed ? Costs::measure(*draft_model, manifest.slots * widest_draft, kDraftSeconds)
                : Costs::assume(*draft_model, widest_draft, pass, pass * assumed_node(manifest));
}

}  // namespace ssdc
