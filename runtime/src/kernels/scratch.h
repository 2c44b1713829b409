// Working memory that a kernel keeps from one call to the next.
#pragma once

#include <cstddef>
#include <vector>

namespace ssdc::kernels {

// Declare one `thread_local`. What it holds is lost when it grows.
template <class Value>
class Scratch {
 public:
  Value* operator()(std::size_t count) {
    const std::size_t needed = count * sizeof(Value) / sizeof(Line) + 1;
    if (lines_.size() < needed) lines_ = std::vector<Line>(needed + needed / 2);
    return reinterpret_cast<Value*>(lines_.data());
  }

 private:
  struct alignas(64) Line {
    std::byte bytes[64];
  };

  std::vector<Line> lines_;
};

}  // namespace ssdc::kernels
