// Random numbers as a function of where they are used, so that no generator state exists.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <vector>

#include "names.h"

namespace ssdc {

// Rejection sampling is exact only if these are independent of one another.
enum class Stream : std::uint64_t {
  token,       // by position: the target's draw, which a coupled draft shares
  proposal,    // by round and node: the draft's draws under rejection sampling
  acceptance,  // by round and node: whether that node is kept
};

class RandomKey {
 public:
  RandomKey(std::uint64_t seed, Stream stream, int position, int node = 0) : state_(mix(seed)) {
    for (const auto part : {static_cast<std::uint64_t>(stream),
                            static_cast<std::uint64_t>(position), static_cast<std::uint64_t>(node)})
      state_ = mix(state_ ^ part);
  }

  // Strictly between 0 and 1.
  float uniform() const { return (static_cast<float>(state_ >> 41) + 0.5f) * 0x1p-23f; }

  // The 31-bit words from which a graph makes Gumbel noise.
  void append_to(std::vector<std::int32_t>& keys) const {
    for (int word = 0; word < names::KEY_WORDS; ++word)
      keys.push_back(static_cast<std::int32_t>(mix(state_ + word) >> 33));
  }

 private:
  // One step of SplitMix64.
  static std::uint64_t mix(std::uint64_t x) {
    x += 0x9e3779b97f4a7c15;
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
    x = (x ^ x >> 27) * 0x94d049bb133111eb;
    return x ^ x >> 31;
  }

  std::uint64_t state_;
};

}  // namespace ssdc
