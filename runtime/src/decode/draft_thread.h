// The draft's thread under SSD. It lasts for one pass of the target, so none outlives a `step`.
#pragma once

#include <atomic>
#include <future>

namespace ssdc {

class DraftThread {
 public:
  // `work` is given a flag that tells it to stop.
  template <class Work>
  void start(Work work) {
    work_ = std::async(std::launch::async, [this, work] { work(judged_); });
  }

  // If the target threw, `work_` then waits for the draft's present pass, and drops its error.
  ~DraftThread() { judged_ = true; }

  // Once the outcomes are known. Throws the draft's error.
  void finish() {
    judged_ = true;
    if (work_.valid()) work_.get();
  }

 private:
  std::atomic<bool> judged_{false};
  std::future<void> work_;
};

}  // namespace ssdc
