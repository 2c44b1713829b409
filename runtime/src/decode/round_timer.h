// Where a round's time goes. The loop tells it when each phase has ended.
#pragma once

#include "passes/executor.h"

namespace ssdc {

class RoundTimer {
 public:
  RoundTimer(Executor& target_side, Executor& draft_side)
      : target_(target_side), draft_(draft_side) {
    target_.take_busy_seconds();
    draft_.take_busy_seconds();
  }

  void drafted() { drafting = draft_.take_busy_seconds(); }
  // `with_draft` says that the draft scored too, as a member of an ensemble.
  void scored(bool with_draft) {
    scoring = target_.take_busy_seconds() + (with_draft ? draft_.take_busy_seconds() : 0);
  }
  void verified() {
    verifying = target_.take_busy_seconds();
    whole_ += watch_.lap();
  }
  void draft_thread_ended() {
    whole_ += waiting_ = watch_.lap();
    draft_.take_busy_seconds();  // which was beside the target's
  }
  void committed() {
    verifying += target_.take_busy_seconds() + draft_.take_busy_seconds();
    whole_ += watch_.lap();
  }

  void add_to(Stats& stats) const {
    stats.draft_seconds += drafting + waiting_;
    stats.target_seconds += scoring;
    stats.verify_seconds += verifying;
    stats.decode_seconds += whole_;
  }

  double drafting = 0, scoring = 0, verifying = 0;  // seconds in graphs

 private:
  Executor& target_;
  Executor& draft_;
  Stopwatch watch_;
  double waiting_ = 0, whole_ = 0;
};

}  // namespace ssdc
