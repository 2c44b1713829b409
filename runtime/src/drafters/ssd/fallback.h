// Whether, on a miss, it pays to keep the target waiting for the draft.
#pragma once

#include "bundle/manifest.h"

namespace ssdc {

// Times are as measured. Until then, and in requests that must repeat, they follow the models'
// sizes.
class FallbackCosts {
 public:
  explicit FallbackCosts(const Manifest& manifest) : draft_pass_(assumed_draft_pass(manifest)) {}

  // `gain` is the tokens that redrafting should bring, over lookup. It takes `passes`, during which
  // all `batch` requests wait, each of which would otherwise make `tokens_a_round`.
  bool pays(double gain, int passes, int batch, double tokens_a_round) {
    if (gain > batch * tokens_a_round * passes * draft_pass_) return true;
    draft_pass_ *= 0.995;  // so that a stall does not rule redrafting out for ever
    return false;
  }

  void observe_target(double seconds) { target_seconds_ = seconds; }

  void observe_draft(int passes, double seconds) {
    if (passes == 0 || target_seconds_ <= 0) return;
    const double ratio = seconds / passes / target_seconds_;
    draft_pass_ =
        measured_ ? draft_pass_ + 0.2 * (std::min(ratio, 3 * draft_pass_) - draft_pass_) : ratio;
    measured_ = true;
  }

 private:
  double draft_pass_;  // in target passes
  double target_seconds_ = 0;
  bool measured_ = false;
};

}  // namespace ssdc
