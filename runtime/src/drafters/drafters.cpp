#include "drafters/drafters.h"

#include "drafters/draft_model.h"
#include "drafters/forced.h"
#include "drafters/lookup.h"
#include "policies/adaptive_policy.h"
#include "policies/fixed_policy.h"

namespace ssdc {

std::unique_ptr<Drafter> make_ssd_chains(DraftModel&, const Manifest&);
std::unique_ptr<Drafter> make_ssd_lookahead(DraftModel&, const Manifest&, PolicyState&);

Drafters::Drafters(Executor& executor, const Manifest& manifest, Ensemble& targets)
    : manifest_(manifest),
      target_(targets),
      kind_(draft_kind(manifest)),
      learned_(kind_ ? kind_->make(executor, manifest) : nullptr),
      state_(manifest.tree.adaptive ? make_state(/*timed=*/true) : nullptr) {
  if (state_) all_.push_back(std::make_shared<LookupDrafter>());
  auto* model = dynamic_cast<DraftModel*>(learned_.get());
  if (manifest.draft_is_member()) {
    auto* member = dynamic_cast<MemberDecoder*>(model ? model->decoder.get() : nullptr);
    if (!member) throw BundleError("the manifest gives a weight to a draft that is not a model");
    targets.join(*member);
  }
  if (manifest.tree.chain > 0) {
    if (!model) throw BundleError("the manifest gives SSD's chains to a draft that cannot run SSD");
    all_.push_back(make_ssd_chains(*model, manifest));
    if (state_) all_.push_back(make_ssd_lookahead(*model, manifest, *state_));
  }
  all_.push_back(std::make_shared<ForcedDrafter>());
  if (learned_) all_.push_back(learned_);
}

std::unique_ptr<Policy> Drafters::make_policy(const Request& request) const {
  if (request.speculation == Speculation::none || request.speculation == Speculation::chains)
    return std::make_unique<Policy>();
  if (const auto depth = request.options.depth)
    return std::make_unique<FixedPolicy>(TreeLimits{*depth, *depth, 1, 1, false});
  if (!state_) return std::make_unique<FixedPolicy>(manifest_.tree);
  return std::make_unique<AdaptivePolicy>(
      manifest_.tree, request, request.must_repeat() ? make_state(/*timed=*/false) : state_);
}

int Drafters::useful_depth(const Request& request) const {
  if (request.speculation == Speculation::none) return 0;
  // The target adds a token of its own, so a deeper tree would only overshoot the limit.
  return std::min(manifest_.tree.depth, request.limit - request.size() - 1);
}

std::vector<Drafter*> Drafters::serving(const Request& request) const {
  std::vector<Drafter*> drafters;
  for (const auto& drafter : all_)
    if (useful_depth(request) > 0 && drafter->serves(request)) drafters.push_back(drafter.get());
  return drafters;
}

std::shared_ptr<PolicyState> Drafters::make_state(bool timed) const {
  return std::make_shared<PolicyState>(manifest_, target_, learned_ ? &learned_->passes() : nullptr,
                                       kind_ ? kind_->reach : Reach::one_level, timed);
}

}  // namespace ssdc
