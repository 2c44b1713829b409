// A drafter whose network keeps caches of its own, and so has to read the prompt.
#pragma once

#include "drafters/drafter.h"
#include "passes/decoder.h"

namespace ssdc {

class CachedDrafter : public LearnedDrafter {
 public:
  explicit CachedDrafter(std::unique_ptr<Decoder> own)
      : decoder(std::move(own)), broken_(decoder->slots()) {}

  void begin(const Request& request, int slot) override {
    // Under rejection sampling even the draft's rounding can change a seed's text.
    decoder->cache(slot).begin(/*reuse=*/!request.must_repeat());
    broken_[slot] = false;
  }

  bool is_ready(const Request& request, int slot) override {
    return holds(request.for_draft(), slot, request.for_draft().prompt_size);
  }

  void prefill(const Request& request, int slot) override {
    decoder->read_chunk(slot, request.for_draft(), request.for_draft().prompt_size);
  }

  // Whether it holds the text's first `count` tokens, or has broken down and never will.
  bool holds(const Sequence& text, int slot, int count) {
    decoder->rewind(slot, text);
    return broken_[slot] || decoder->cache(slot).held() >= count;
  }

  bool is_broken(int slot) const { return broken_[slot]; }

  // After logits that are not finite. They may have been left by another request, so the cache is
  // zeroed. If they came from a clean one, they are this request's own, and it gets no more drafts.
  void fail(Draft& draft) {
    broken_[draft.slot] = decoder->cache(draft.slot).is_clean();
    draft.stats.draft_failed |= broken_[draft.slot];
    decoder->clear(draft.slot);
  }

  const std::unique_ptr<Decoder> decoder;

 private:
  std::vector<bool> broken_;  // by slot
};

}  // namespace ssdc
