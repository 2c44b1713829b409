// Vectors of SSDC_LANES values, which the including path defines.
//
// The headers of this folder are compiled once for each instruction set. So all in them is local to
// its file, and they use no inline function of the standard library, of which the linker might keep
// a copy that another processor cannot run.
#pragma once

#include <utility>

#include "kernels/path.h"

#define SSDC_INLINE inline __attribute__((always_inline))
#define SSDC_UNROLL _Pragma("GCC unroll 16")

namespace ssdc::kernels {
namespace {

constexpr int kLanes = SSDC_LANES;
// A sum along a row is this many partial sums, whatever the number of lanes.
constexpr int kStrands = 16;
constexpr int kStrandVectors = kStrands / kLanes;
constexpr float kInfinity = __builtin_inff();

using Floats = float __attribute__((vector_size(4 * kLanes)));
using Ints = std::int32_t __attribute__((vector_size(4 * kLanes)));
using Words = std::uint32_t __attribute__((vector_size(4 * kLanes)));
using Shorts = std::int16_t __attribute__((vector_size(4 * kLanes)));
using Lanes = std::make_integer_sequence<int, kLanes>;

constexpr int least(int a, int b) { return a < b ? a : b; }

template <class Vector = Floats>
SSDC_INLINE Vector load(const void* from) {
  Vector vector;
  __builtin_memcpy(&vector, from, sizeof(vector));
  return vector;
}

template <class Vector>
SSDC_INLINE void store(void* to, Vector vector) {
  __builtin_memcpy(to, &vector, sizeof(vector));
}

SSDC_INLINE Floats splat(float value) { return value - Floats{}; }
SSDC_INLINE Ints splat(std::int32_t value) { return value + Ints{}; }
SSDC_INLINE Floats to_floats(Ints values) { return __builtin_convertvector(values, Floats); }

// For the end of a row: `count` may be anything, and lanes past it are `filler`.
SSDC_INLINE Floats load_some(const float* from, int count, float filler = 0) {
  if (__builtin_expect(count >= kLanes, 1)) return load(from);
  Floats vector = splat(filler);
  if (count > 0) __builtin_memcpy(&vector, from, sizeof(float) * count);
  return vector;
}

SSDC_INLINE void store_some(float* to, int count, Floats vector) {
  if (__builtin_expect(count >= kLanes, 1)) return store(to, vector);
  __builtin_memcpy(to, &vector, sizeof(float) * count);
}

template <class Vector>
SSDC_INLINE Vector larger(Vector a, Vector b) {
  return a > b ? a : b;
}

// Lanes of `a` and then `b`, counted together.
template <int... picked, class Vector>
SSDC_INLINE Vector shuffle(Vector a, Vector b) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, picked...);
#else
  return __builtin_shuffle(a, b, Ints{picked...});
#endif
}

template <int... lane>
SSDC_INLINE Ints numbered(std::integer_sequence<int, lane...>) {
  return Ints{lane...};
}

// Lane i becomes lane i ^ distance.
template <int distance, class Vector, int... lane>
SSDC_INLINE Vector swapped(Vector vector, std::integer_sequence<int, lane...>) {
  return shuffle<(lane ^ distance)...>(vector, vector);
}

// Combines each lane with the one half a vector away, then a quarter, and so on.
template <int distance = kLanes / 2, class Vector, class Combine>
SSDC_INLINE auto fold(Vector vector, Combine combine) {
  vector = combine(vector, swapped<distance>(vector, Lanes{}));
  if constexpr (distance > 1) {
    return fold<distance / 2>(vector, combine);
  } else {
    return vector[0];
  }
}

template <class Vector>
SSDC_INLINE auto largest_lane(Vector vector) {
  return fold(vector, [](Vector a, Vector b) { return larger(a, b); });
}

template <class Vector>
SSDC_INLINE auto lane_sum(Vector vector) {
  return fold(vector, [](Vector a, Vector b) { return a + b; });
}

// The sum of `term(index)` over the vectors of a row, rounded up to whole strands.
template <class Term>
SSDC_INLINE float row_sum(int count, Term term) {
  Floats sums[kStrandVectors] = {};
  for (int index = 0; index < count; index += kStrands) {
    SSDC_UNROLL
    for (int part = 0; part < kStrandVectors; ++part) sums[part] += term(index + part * kLanes);
  }
  for (int half = kStrandVectors / 2; half > 0; half /= 2)
    for (int part = 0; part < half; ++part) sums[part] += sums[part + half];
  return lane_sum(sums[0]);
}

// NaN is passed over.
SSDC_INLINE float row_largest(const float* values, int count) {
  Floats most = splat(-kInfinity);
  for (int index = 0; index < count; index += kLanes)
    most = larger(load_some(values + index, count - index, -kInfinity), most);
  return largest_lane(most);
}

// A number below 2^22 that is added to this is rounded to even, and left in the low bits.
constexpr float kRounder = 0x1.8p23f;

// Within 3e-7 of the result, which is 0 below -87 and stops growing at 88. NaN stays NaN.
SSDC_INLINE Floats exponential(Floats x) {
  const Ints vanishes = x < -87.0f;
  x = vanishes ? Floats{} : x > 88.0f ? splat(88.0f) : x;
  const Floats shifted = x * 1.44269504f + kRounder, whole = shifted - kRounder;
  const Floats rest = x - whole * 0x1.63p-1f + whole * 2.12194440e-4f;  // log(2), in two parts
  Floats series = splat(1.0f / 720);
  constexpr float kTerms[] = {1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1, 1};
  for (const float term : kTerms) series = series * rest + term;
  return vanishes ? Floats{} : series * Floats((Words(shifted) + 127) << 23);
}

// Of a positive, normal number. The relative error stays small near 1.
SSDC_INLINE Floats logarithm(Floats x) {
  const Ints exponent = (Ints(x) - 0x3F3504F3) >> 23;  // those are the bits of the root of 1/2
  const Floats mantissa = Floats(Words(x) - (Words(exponent) << 23));
  const Floats ratio = (mantissa - 1) / (mantissa + 1), square = ratio * ratio;
  Floats series = splat(2.0f / 9);
  constexpr float kTerms[] = {2.0f / 7, 2.0f / 5, 2.0f / 3, 2};
  for (const float term : kTerms) series = series * square + term;
  return series * ratio + to_floats(exponent) * 0.693147181f;
}

}  // namespace
}  // namespace ssdc::kernels
