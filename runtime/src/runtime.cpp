#include "runtime.h"

#include "drafters/lookup_drafter.h"
#include "drafters/model_drafter.h"
#include "policies/adaptive_policy.h"
#include "policies/fixed_policy.h"

namespace ssdc {

Runtime::Runtime(const std::filesystem::path& bundle, const BackendFactory& backends)
    : manifest(read_manifest(bundle)),
      executor(manifest, backends),
      target(executor, manifest, "target", manifest.target),
      verifier(executor, manifest) {
  if (manifest.tree.adaptive) drafters.push_back(std::make_unique<LookupDrafter>());
  if (manifest.draft) {
    draft.emplace(executor, manifest, "draft", *manifest.draft);
    drafters.push_back(std::make_unique<ModelDrafter>(executor, manifest, *draft));
  }
  if (manifest.tree.adaptive)
    experience = std::make_shared<Experience>(
        Experience::measure(manifest, target, draft ? &*draft : nullptr));
}

std::unique_ptr<Policy> Runtime::make_policy(const Request& request) {
  if (const auto depth = request.options.depth)
    return std::make_unique<FixedPolicy>(TreeLimits{*depth, *depth, 1, 1, false});
  if (!experience) return std::make_unique<FixedPolicy>(manifest.tree);
  if (!request.must_repeat())
    return std::make_unique<AdaptivePolicy>(manifest.tree, request, experience);
  auto assumed =
      std::make_shared<Experience>(Experience::assume(manifest, target, draft ? &*draft : nullptr));
  return std::make_unique<AdaptivePolicy>(manifest.tree, request, std::move(assumed));
}

}  // namespace ssdc
