#include "policies/experience.h"

namespace ssdc {
namespace {

// Of one request.
int widest_draft_pass(const Manifest& manifest) {
  return manifest.has(Kind::medusa) ? 1 : manifest.tree.frontier;
}

}  // namespace

Experience Experience::measure(const Manifest& manifest, Timeable& target, Timeable* draft) {
  const int widest = manifest.slots * (manifest.tree.nodes + 1);
  Experience experience{Costs::measure(target, widest), {}, manifest.has(Kind::medusa), true, {}};
  if (draft)
    experience.draft = Costs::measure(*draft, manifest.slots * widest_draft_pass(manifest));
  return experience;
}

Experience Experience::assume(const Manifest& manifest, const Timeable& target,
                              const Timeable* draft) {
  // A platform gets room for the tree that costs a little over two plain passes.
  const double each = 1.2 / manifest.tree.nodes;
  const Costs costs = Costs::assume(target, manifest.tree.nodes + 1, 1, each);
  Experience experience{costs, {}, manifest.has(Kind::medusa), false, {}};
  if (draft) {
    const double pass = assumed_draft_pass(manifest);
    experience.draft = Costs::assume(*draft, widest_draft_pass(manifest), pass, pass * each);
  }
  return experience;
}

}  // namespace ssdc
