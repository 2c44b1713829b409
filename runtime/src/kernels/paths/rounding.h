// Preparing a token's activations for an integer product.
#pragma once

#include "kernels/paths/vectors.h"

namespace ssdc::kernels {
namespace {

template <int distance = 1>
SSDC_INLINE Floats turn_lanes(Floats values, int size) {
  if constexpr (distance < kLanes) {
    if (distance >= size) return values;
    const Words signs = Words((numbered(Lanes{}) & distance) != 0) << 31;
    values = swapped<distance>(values, Lanes{}) + Floats(Words(values) ^ signs);
    return turn_lanes<2 * distance>(values, size);
  } else {
    return values;
  }
}

void turn(float* values, int count, int size) {
  for (int index = 0; index < count; index += kLanes)
    store(values + index, turn_lanes(load(values + index), size));
  for (int distance = kLanes; distance < size; distance *= 2)
    for (int pair = 0; pair < count / 2; pair += kLanes) {
      float* lower = values + pair + (pair & -distance);
      const Floats a = load(lower), b = load(lower + distance);
      store(lower, a + b);
      store(lower + distance, a - b);
    }
}

template <class Isa>
void round(const float* values, int count, int block, Storage storage, int tokens,
           std::byte* activations, Rounding* roundings) {
  using Bytes = std::uint8_t __attribute__((vector_size(kLanes)));
  const std::uint32_t bias = storage == Storage::int8 ? Isa::kActivationBias : 0;
  const int span = storage == Storage::int4 ? count : block;  // of values that share a step
  float peak = 0, factor = 0;
  for (int first = 0; first < count; first += block, roundings += tokens) {
    if (first == 0 || span == block) {
      // Magnitudes order as their bits do, with NaN above all, so a NaN reaches the results.
      Ints peaks = Ints(splat(1e-30f));
      for (int index = first; index < first + span; index += kLanes)
        peaks = larger(peaks, load<Ints>(values + index) & 0x7FFFFFFF);
      peak = Floats(splat(largest_lane(peaks)))[0], factor = 127 / peak;
    }

    Words sums{};
    for (int index = first; index < first + block; index += kLanes) {
      const Words levels = Words(load(values + index) * factor + kRounder) - Words(splat(kRounder));
      sums -= levels;
      store(activations + (index & -kChunkBytes) * tokens + index % kChunkBytes,
            __builtin_convertvector(levels + bias, Bytes));
    }
    // The bound matters only after NaN, whose levels are anything.
    *roundings = {peak / 127,
                  static_cast<std::int16_t>(lane_sum(sums)) * (storage == Storage::int4 ? 8 : 1)};
  }
}

}  // namespace
}  // namespace ssdc::kernels
