#include "policies/experience.h"

namespace ssdc {
namespace {

constexpr double kTargetSeconds = 1, kDraftSeconds = 0.2;  // the budgets for timing their passes

Experience inexperienced(const Manifest& manifest, Costs target, bool timed) {
  const TreeLimits& tree = manifest.tree;
  const int widest = manifest.has(Kind::medusa) ? 1 : std::max(tree.frontier, tree.guesses);
  const auto kind = manifest.draft ? std::optional(manifest.draft->kind) : std::nullopt;
  return {std::move(target), {}, kind, widest, timed, {}};
}

}  // namespace

Experience Experience::measure(const Manifest& manifest, Timeable& target, Timeable* draft) {
  const int widest = manifest.slots * (manifest.tree.nodes + 1);
  Experience experience =
      inexperienced(manifest, Costs::measure(target, widest, kTargetSeconds), true);
  if (draft)
    experience.draft =
        Costs::measure(*draft, manifest.slots * experience.widest_draft, kDraftSeconds);
  return experience;
}

Experience Experience::assume(const Manifest& manifest, const Timeable& target,
                              const Timeable* draft) {
  // A platform gets room for the tree that costs a little over two plain passes.
  const double each = 1.2 / manifest.tree.nodes;
  const Costs costs = Costs::assume(target, manifest.tree.nodes + 1, 1, each);
  Experience experience = inexperienced(manifest, costs, false);
  if (draft) {
    const double pass = assumed_draft_pass(manifest);
    experience.draft = Costs::assume(*draft, experience.widest_draft, pass, pass * each);
  }
  return experience;
}

}  // namespace ssdc
