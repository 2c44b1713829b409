#include "policies/experience.h"

namespace ssdc {

Experience Experience::measure(const Manifest& manifest, Decoder& target, Decoder* draft) {
  Experience experience{
      Costs::measure(target, manifest.slots * (manifest.tree.nodes + 1)), {}, true, {}};
  if (draft) experience.draft = Costs::measure(*draft, manifest.slots * manifest.tree.frontier);
  return experience;
}

Experience Experience::assume(const Manifest& manifest, const Decoder& target,
                              const Decoder* draft) {
  // A platform gets room for the tree that costs a little over two plain passes.
  const double each = 1.2 / manifest.tree.nodes;
  Experience experience{Costs::assume(target, manifest.tree.nodes + 1, 1, each), {}, false, {}};
  if (draft) {
    const double pass = assumed_draft_pass(manifest);
    experience.draft = Costs::assume(*draft, manifest.tree.frontier, pass, pass * each);
  }
  return experience;
}

}  // namespace ssdc
