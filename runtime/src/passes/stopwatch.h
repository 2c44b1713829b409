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

}  // namespace ssdc
