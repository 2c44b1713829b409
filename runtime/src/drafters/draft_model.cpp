#include "drafters/draft_model.h"

namespace ssdc {

DraftModel::DraftModel(Executor& draft_executor, const Manifest& manifest)
    : executor(draft_executor),
      decoder(executor, manifest, "draft", *manifest.draft),
      proposer(executor, manifest),
      broken_(manifest.slots) {}

void DraftModel::begin(const Request& request, int slot) {
  // Under rejection sampling even the draft's rounding can change a seed's text.
  decoder.cache(slot).begin(/*reuse=*/!request.must_repeat());
  broken_[slot] = false;
}

bool DraftModel::holds(const Request& request, int slot, int count) {
  decoder.cache(slot).rewind(request);
  return broken_[slot] || decoder.cache(slot).held() >= count;
}

void DraftModel::fail(Draft& draft) {
  broken_[draft.slot] = decoder.cache(draft.slot).is_clean();
  draft.stats.draft_failed |= broken_[draft.slot];
  decoder.clear(draft.slot);
}

}  // namespace ssdc
