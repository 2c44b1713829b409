// Drafting with a smaller language model. Each pass deepens the trees.
#pragma once

#include "drafters/cached_drafter.h"
#include "sampling/proposer.h"

namespace ssdc {

// SSD's drafters work on its caches too, and a head with caches gives it a decoder of its own.
class DraftModel final : public CachedDrafter {
 public:
  DraftModel(Executor& draft_executor, const Manifest& manifest, std::unique_ptr<Decoder> own);

  void grow(const Drafts& drafts, int batch) override;
  void accept(const Draft& draft, const Outcome& outcome) override;
  Timeable& passes() override { return *decoder; }
  std::vector<float> logits(int slot, const Request& request, const Tree& tree) override;

  Executor& executor;
  Proposer proposer;

 private:
  // A request's part in a pass.
  struct Growth {
    Draft* draft;
    bool is_first;
    int level;
    std::vector<int> frontier;  // empty once its tree is done
  };

  void grow_levels(const Drafts& drafts, bool may_log);
  Growth next_growth(Draft& draft, int level) const;
  // A pass that catches up with the accepted tokens, and so scores the root and its frontier.
  Pass catch_up(const Draft& draft, const std::vector<int>& frontier, bool alone);

  const Manifest& manifest_;
  CandidateLog log_;
};

}  // namespace ssdc
