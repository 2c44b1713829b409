// The loops that work along one token's row.
#pragma once

#include "kernels/paths/vectors.h"

namespace ssdc::kernels {
namespace {

void rms_norm(const float* values, const float* gains, int count, float epsilon, float* out) {
  const float energy = row_sum(count, [&](int index) {
    const Floats x = load_some(values + least(index, count), count - index);
    return x * x;
  });
  const float factor = 1 / __builtin_sqrtf(energy / static_cast<float>(count) + epsilon);
  for (int index = 0, left = count; left > 0; index += kLanes, left -= kLanes)
    store_some(out + index, left,
               load_some(values + index, left) * factor * load_some(gains + index, left));
}

void gate(Activation activation, const float* gates, const float* values, int count, float* out) {
  for (int index = 0, left = count; left > 0; index += kLanes, left -= kLanes) {
    const Floats x = load_some(gates + index, left);
    // GELU's tanh form is a sigmoid too, of a cubic.
    const Floats odds =
        activation == Activation::gelu ? (x * x * 0.0713548163f + 1.59576912f) * x : x;
    const Floats most = activation == Activation::sigmoid ? splat(1.0f) : x;
    store_some(out + index, left,
               most / (1 + exponential(-odds)) * load_some(values + index, left));
  }
}

void cap(const float* values, int count, float limit, float* out) {
  for (int index = 0, left = count; left > 0; index += kLanes, left -= kLanes) {
    const Floats odds = exponential(load_some(values + index, left) * (2 / limit));
    store_some(out + index, left, (odds - 1) / (odds + 1) * limit);
  }
}

float exponentiate(float* values, int count) {
  const float most = row_largest(values, count);
  return row_sum(count, [&](int index) {
    const Ints is_real = numbered(Lanes{}) < count - index;
    const Floats shares = exponential(is_real ? load(values + index) - most : splat(-kInfinity));
    store(values + index, shares);
    return shares;
  });
}

void temper(const float* values, int count, float temperature, float* out) {
  const float most = row_largest(values, count);
  for (int index = 0, left = count; left > 0; index += kLanes, left -= kLanes)
    store_some(out + index, left, (load_some(values + index, left) - most) / temperature);
}

// (x * x + word) modulo 2^31 - 1, for x below 2^31.5 in the low half of each lane.
using Longs = std::uint64_t __attribute__((vector_size(4 * kLanes)));
template <class Isa>
SSDC_INLINE Longs hash_round(Longs x, std::uint64_t word) {
  constexpr std::uint64_t kPrime = 0x7FFFFFFF;
  x = Isa::square(x) + word;
  x = (x & kPrime) + (x >> 31);
  x = (x & kPrime) + (x >> 31);
  return (x + ((x + 1) >> 31)) & kPrime;
}

template <class Isa>
void perturb(const float* values, int count, const std::int32_t* key, float noise, float* out) {
  for (int index = 0, left = count; left > 0; index += kLanes, left -= kLanes) {
    const Longs ids = Longs(Words(numbered(Lanes{}) + index) + static_cast<std::uint32_t>(key[0]));
    Longs even = ids & 0xFFFFFFFF, odd = ids >> 32;
    for (int word = 1; word < 4; ++word) {
      even = hash_round<Isa>(even, static_cast<std::uint32_t>(key[word]));
      odd = hash_round<Isa>(odd, static_cast<std::uint32_t>(key[word]));
    }
    const Floats uniform = (to_floats(Ints(even | odd << 32) >> 8) + 0.5f) * 0x1p-23f;
    store_some(out + index, left,
               load_some(values + index, left) - logarithm(-logarithm(uniform)) * noise);
  }
}

}  // namespace
}  // namespace ssdc::kernels
