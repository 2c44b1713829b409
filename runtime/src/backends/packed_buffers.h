// Small buffers that lie side by side on a GPU, with a copy on the host, so that one transfer
// serves them all.
#pragma once

#include <algorithm>
#include <cstddef>
#include <limits>
#include <map>
#include <optional>
#include <utility>
#include <vector>

namespace ssdc {

class PackedBuffers {
 public:
  static constexpr std::size_t kBytes = 1 << 20;
  static constexpr std::size_t kForGood = std::numeric_limits<std::size_t>::max();

  explicit PackedBuffers(std::size_t largest) : largest_(largest) {}

  // Room for a new buffer of zeros, if it is small enough and there is any.
  std::optional<std::size_t> add(std::size_t size) {
    const std::size_t start = (host.size() + kAlignment - 1) / kAlignment * kAlignment;
    if (size > largest_ || start + size > kBytes) return std::nullopt;
    host.resize(start + size);
    buffers_[start] = {};
    return start;
  }

  // Whether the host's copy of the buffer at `start` is the true one.
  bool owns(std::size_t start) const { return buffers_.at(start).stale == 0; }
  // The GPU is about to change its first `size` bytes. By default it may change any, at any time.
  void give_up(std::size_t start, std::size_t size = kForGood) {
    buffers_.at(start).stale = std::max(buffers_.at(start).stale, size);
  }

  // Changes the host's copy, with zeros if there is no `data`. Returns whether that copy is now the
  // true one, as it is again once all that the GPU changed has been overwritten.
  bool write(std::size_t start, std::size_t offset, const void* data, std::size_t size) {
    auto& [changed, stale] = buffers_.at(start);
    std::byte* const to = host.data() + start + offset;
    data ? std::copy_n(static_cast<const std::byte*>(data), size, to)
         : std::fill_n(to, size, std::byte{});
    if (offset == 0 && size >= stale) stale = 0;
    if (stale == 0) changed = std::max(changed, offset + size);
    return stale == 0;
  }

  // The fewest ranges that hold every change, and no buffer that was given up.
  std::vector<std::pair<std::size_t, std::size_t>> take_changes() {
    std::vector<std::pair<std::size_t, std::size_t>> ranges;
    bool may_join = false;
    for (auto& [start, buffer] : buffers_) {
      if (buffer.stale) may_join = false;
      if (!buffer.changed) continue;
      if (!std::exchange(may_join, true)) ranges.emplace_back(start, start);
      ranges.back().second = start + std::exchange(buffer.changed, 0);
    }
    return ranges;
  }

  unsigned long long address = 0;  // on the GPU
  std::vector<std::byte> host;

 private:
  static constexpr std::size_t kAlignment = 256;  // which TensorRT needs

  // How many of a buffer's leading bytes are newer on the host, and how many on the GPU.
  struct Lag {
    std::size_t changed = 0, stale = 0;
  };

  const std::size_t largest_;
  std::map<std::size_t, Lag> buffers_;  // by start
};

}  // namespace ssdc
