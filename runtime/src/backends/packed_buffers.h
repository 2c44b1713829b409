// Small buffers that lie side by side on a GPU, with a copy on the host, so that one transfer
// serves them all.
#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <optional>
#include <vector>

namespace ssdc {

class PackedBuffers {
 public:
  static constexpr std::size_t kBytes = 1 << 20;

  explicit PackedBuffers(std::size_t largest) : largest_(largest) {}

  // Room for a new buffer of zeros, if it is small enough and there is any.
  std::optional<std::size_t> add(std::size_t size) {
    const std::size_t start = (host.size() + kAlignment - 1) / kAlignment * kAlignment;
    if (size > largest_ || start + size > kBytes) return std::nullopt;
    host.resize(start + size);
    changed_[start] = 0;
    return start;
  }

  // Whether the host's copy of the buffer at `start` is the true one. It is until `give_up`.
  bool owns(std::size_t start) const { return changed_.at(start).has_value(); }
  void give_up(std::size_t start) { changed_.at(start).reset(); }

  // The host's copy of the buffer at `start`, whose first `size` bytes are about to change.
  std::byte* change(std::size_t start, std::size_t size) {
    changed_.at(start) = std::max(*changed_.at(start), size);
    return host.data() + start;
  }

  // The fewest ranges that hold every change, and no buffer that was given up.
  std::vector<std::pair<std::size_t, std::size_t>> take_changes() {
    std::vector<std::pair<std::size_t, std::size_t>> ranges;
    bool may_join = false;
    for (auto& [start, size] : changed_) {
      if (size == 0u) continue;
      if (size && !may_join) ranges.emplace_back(start, start);
      if (size) ranges.back().second = start + *size, size = 0;
      may_join = size.has_value();
    }
    return ranges;
  }

  unsigned long long address = 0;  // on the GPU
  std::vector<std::byte> host;

 private:
  static constexpr std::size_t kAlignment = 256;  // which TensorRT needs

  const std::size_t largest_;
  std::map<std::size_t, std::optional<std::size_t>> changed_;  // by start: how many leading bytes
};

}  // namespace ssdc
