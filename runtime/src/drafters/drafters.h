// All of a bundle's drafters, and the policies that steer them, as the loop sees them.
#pragma once

#include "drafters/table.h"
#include "passes/ensemble.h"
#include "policies/state.h"

namespace ssdc {

class Drafters {
 public:
  // If the bundle's tree is adaptive, this times the passes of the targets and of the draft. A
  // draft that is one of the targets joins them.
  Drafters(Executor& executor, const Manifest& manifest, Ensemble& targets);

  std::unique_ptr<Policy> make_policy(const Request& request) const;
  // The deepest tree that is of use to it now.
  int useful_depth(const Request& request) const;
  // Those that serve it now, in the order that they add to its tree.
  std::vector<Drafter*> serving(const Request& request) const;
  // Whether policies planned all the drafting of these.
  static bool are_planned(const std::vector<Draft>& drafts) {
    return std::none_of(drafts.begin(), drafts.end(), [](const Draft& draft) {
      return draft.depth > 0 && draft.request.speculation == Speculation::chains;
    });
  }
  LearnedDrafter& learned() const { return *learned_; }

  // Calls `action(drafter, drafts)` for each drafter that serves any of them.
  template <class Action>
  void for_each(std::vector<Draft>& drafts, const Action& action) const {
    for (const auto& drafter : all_) {
      Drafts served;
      for (Draft& draft : drafts)
        if (draft.depth > 0 && drafter->serves(draft.request)) served.push_back(&draft);
      if (!served.empty()) action(*drafter, served);
    }
  }

 private:
  std::shared_ptr<PolicyState> make_state(bool timed) const;

  const Manifest& manifest_;
  Timeable& target_;
  const DraftKind* const kind_;
  const std::shared_ptr<LearnedDrafter> learned_;  // null if the bundle has no draft
  const std::shared_ptr<PolicyState> state_;       // null if its tree is fixed
  std::vector<std::shared_ptr<Drafter>> all_;
};

}  // namespace ssdc
