// SSD for adaptive trees. docs/ssd.md explains it.
#pragma once

#include "drafters/draft_model.h"
#include "policies/state.h"

namespace ssdc {

// While the target judges a tree, a copy of it goes on growing where the text is likeliest to go.
// What lies below the true outcome begins the next round's tree. It comes before `DraftModel`,
// which keeps the draft's cache and adds to that tree whatever the policy thinks worth a wait.
class Lookahead : public Drafter {
 public:
  Lookahead(DraftModel& model, const Manifest& manifest, PolicyState& state);

  bool serves(const Request& request) const override {
    return request.speculation == Speculation::lookahead;
  }
  void begin(const Request&, int slot) override { futures_[slot] = {}; }
  void grow(const Drafts& drafts, int batch) override;
  void draft_ahead(const Drafts& drafts, int nodes, const std::atomic<bool>& judged) override;
  void accept(const Draft& draft, const Outcome& outcome) override;

 private:
  struct Future {
    Tree tree{0};                                   // the round's nodes keep their numbers
    std::map<int, std::vector<Candidate>> offered;  // by node, for those that have been expanded
    int settled_size = 0;                           // the request's, after that round
    int outcome = 0;                                // its node, if it has one
  };

  // Gives `node` of the draft's tree what was found for `known` in the last round's.
  void graft(Draft& draft, int node, const Future& future, int known) const;
  // The nodes for each of `requests` in the next pass, or 0 if no pass would end in time.
  int width(int pass, int requests, double seconds_left) const;
  double cost(int nodes) const { return slowdown_ * (*state_.draft)(nodes); }
  std::vector<int> likeliest(const Draft& draft, int count) const;
  // False if the draft's logits were not finite.
  bool expand(Draft& draft, const std::vector<int>& nodes);

  DraftModel& model_;
  const Manifest& manifest_;
  PolicyState& state_;
  std::vector<Future> futures_;  // by slot
  double slowdown_ = 1;          // of the draft's passes, when they run beside the target's
};

}  // namespace ssdc
