// The draft's thread. It lasts for one pass of the target, so none ever outlives a `step`.
#pragma once

#include <atomic>
#include <future>

#include "stopwatch.h"

namespace ssdc {

class Anticipation {
 public:
  // `work` is given a flag that tells it to stop.
  template <class Work>
  void start(Work work) {
    work_ = std::async(std::launch::async, [this, work] { work(judged_); });
  }

  // If the target threw, `work_` then waits for the draft's present pass, and drops its error.
  ~Anticipation() { judged_ = true; }

  // Once the outcomes are known. Returns the seconds that it waited, or throws the draft's error.
  double finish() {
    if (!work_.valid()) return 0;
    Stopwatch watch;
    judged_ = true;
    work_.get();
    return watch.lap();
  }

 private:
  std::atomic<bool> judged_{false};
  std::future<void> work_;
};

}  // namespace ssdc
