// Drafting with a smaller language model or an EAGLE-3 head. Each pass deepens the trees.
#pragma once

#include "drafters/draft_model.h"

namespace ssdc {

class ModelDrafter : public Drafter {
 public:
  ModelDrafter(DraftModel& model, const Manifest& manifest);

  void begin(const Request& request, int slot) override { model_.begin(request, slot); }
  bool is_ready(const Request& request, int slot) override;
  void prefill(const Request& request, int slot) override;
  void grow(const Drafts& drafts, int batch) override;
  void accept(const Draft& draft, const Outcome& outcome) override;

 private:
  // A pass that catches up with the accepted tokens, and so scores the root and its frontier.
  Pass catch_up(const Draft& draft, const std::vector<int>& frontier, bool alone);

  DraftModel& model_;
  const Manifest& manifest_;
};

}  // namespace ssdc
