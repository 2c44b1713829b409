#pragma once

#include <chrono>

namespace ssdc {

class Stopwatch {
 public:
  // The seconds since the last lap, or since it was made.
  double lap() {
    const auto before = last_;
    last_ = Clock::now();
    return std::chrono::duration<double>(last_ - before).count();
  }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point last_ = Clock::now();
};

// What a policy needs of a model in order to learn the cost of its passes.
class Timeable {
 public:
  virtual ~Timeable() = default;

  // The width that a pass of `nodes` tree nodes, spread over the slots, is padded to.
  virtual int width_for(int nodes) const = 0;
  // Runs such a pass to its end, only so that it can be timed. The caches are forgotten.
  virtual void run_for_timing(int nodes) = 0;
};

}  // namespace ssdc
