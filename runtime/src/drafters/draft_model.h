// A smaller language model or an EAGLE-3 head, as the drafters that run one share it.
#pragma once

#include "decoder.h"
#include "drafters/drafter.h"
#include "drafters/proposer.h"

namespace ssdc {

class DraftModel {
 public:
  DraftModel(Executor& draft_executor, const Manifest& manifest);

  void begin(const Request& request, int slot);
  // Whether it holds the request's first `count` tokens, or has broken down and never will.
  bool holds(const Request& request, int slot, int count);
  bool is_broken(int slot) const { return broken_[slot]; }
  // After logits that are not finite. They may have been left by another request, so the cache is
  // zeroed. If they came from a clean one, they are this request's own, and it gets no more drafts.
  void fail(Draft& draft);

  Executor& executor;
  Decoder decoder;
  Proposer proposer;

 private:
  std::vector<bool> broken_;  // by slot
};

}  // namespace ssdc
