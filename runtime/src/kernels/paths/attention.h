// Attention's inner loops. A lane holds a whole sum, so no result depends on a row's place.
#pragma once

#include "kernels/paths/vectors.h"

namespace ssdc::kernels {
namespace {

template <int distance, int... lane>
SSDC_INLINE void transpose(Floats (&rows)[kLanes], std::integer_sequence<int, lane...> lanes) {
  SSDC_UNROLL
  for (int row = 0; row < kLanes; ++row) {
    if (row & distance) continue;
    const Floats a = rows[row], b = rows[row | distance];
    rows[row] = shuffle<(lane & distance ? kLanes + lane - distance : lane)...>(a, b);
    rows[row | distance] = shuffle<(lane & distance ? kLanes + lane : lane + distance)...>(a, b);
  }
  if constexpr (distance > 1) transpose<distance / 2>(rows, lanes);
}

// Up to kLanes keys, to [size, kLanes].
SSDC_INLINE void lay_across(const float* keys, const float* values, int rows, int size,
                            float* across) {
  constexpr std::uintptr_t kAhead = 4096;
  int column = 0;
  for (; column + kLanes <= size; column += kLanes) {
    Floats square[kLanes];
    SSDC_UNROLL
    for (int row = 0; row < kLanes; ++row) {
      square[row] = load(keys + least(row, rows - 1) * size + column);
      if (row * kLanes % 16 != 0) continue;
      const std::uintptr_t offset = sizeof(float) * (column + row) * kLanes;
      const auto key = reinterpret_cast<std::uintptr_t>(keys) + offset + kAhead;
      const auto value = reinterpret_cast<std::uintptr_t>(values) + offset;
      __builtin_prefetch(reinterpret_cast<const void*>(key), 0, 2);
      __builtin_prefetch(reinterpret_cast<const void*>(value), 0, 2);
    }
    transpose<kLanes / 2>(square, Lanes{});
    SSDC_UNROLL
    for (int row = 0; row < kLanes; ++row) store(across + (column + row) * kLanes, square[row]);
  }
  for (; column < size; ++column)
    for (int row = 0; row < kLanes; ++row)
      across[column * kLanes + row] = keys[least(row, rows - 1) * size + column];
}

// As many queries at a time as are left, up to `most`.
template <class Isa, int most>
SSDC_INLINE void score_queries(const float* queries, int count, const float* across, int size,
                               float* scores, std::size_t stride) {
  for (; count >= most; count -= most, queries += most * size, scores += most * stride) {
    Floats sums[most] = {};
    for (int column = 0; column < size; ++column) {
      const Floats keys = load(across + column * kLanes);
      SSDC_UNROLL
      for (int query = 0; query < most; ++query)
        sums[query] = Isa::multiply_add(sums[query], keys, splat(queries[query * size + column]));
    }
    SSDC_UNROLL
    for (int query = 0; query < most; ++query) store(scores + query * stride, sums[query]);
  }
  if constexpr (most > 1)
    score_queries<Isa, most / 2>(queries, count, across, size, scores, stride);
}

template <class Isa>
void score(const float* queries, int count, const float* keys, const float* values, int rows,
           int size, float* scores, std::size_t stride, float* scratch) {
  for (int row = 0; row < rows; row += kLanes) {
    const std::size_t offset = static_cast<std::size_t>(row) * size;
    lay_across(keys + offset, values + offset, rows - row, size, scratch);
    score_queries<Isa, 8>(queries, count, scratch, size, scores + row, stride);
  }
}

// `vectors` of each query's sums at a time, from `column` on. Returns the first that is left.
template <class Isa, int queries, int vectors, class Vector>
SSDC_INLINE int mix_columns(const float* shares, std::size_t stride, const float* values, int rows,
                            int size, float* sums, int column) {
  constexpr int kWidth = sizeof(Vector) / sizeof(float);
  for (; column + vectors * kWidth <= size; column += vectors * kWidth) {
    const auto place = [&](int sum) {
      return sums + sum / vectors * size + column + sum % vectors * kWidth;
    };
    Vector held[queries * vectors];
    SSDC_UNROLL
    for (int sum = 0; sum < queries * vectors; ++sum) held[sum] = load<Vector>(place(sum));
    for (int row = 0; row < rows; ++row) {
      SSDC_UNROLL
      for (int sum = 0; sum < queries * vectors; ++sum) {
        const auto value = load<Vector>(values + row * size + column + sum % vectors * kWidth);
        const float share = shares[sum / vectors * stride + row];
        if constexpr (kWidth == 1) {
          held[sum] = Isa::multiply_add(splat(held[sum]), splat(value), splat(share))[0];
        } else {
          held[sum] = Isa::multiply_add(held[sum], value, splat(share));
        }
      }
    }
    SSDC_UNROLL
    for (int sum = 0; sum < queries * vectors; ++sum) store(place(sum), held[sum]);
  }
  return column;
}

template <class Isa, int most>
SSDC_INLINE void mix_queries(const float* shares, std::size_t stride, int count,
                             const float* values, int rows, int size, float* sums) {
  for (; count >= most; count -= most, shares += most * stride, sums += most * size) {
    int column = mix_columns<Isa, most, 4, Floats>(shares, stride, values, rows, size, sums, 0);
    column = mix_columns<Isa, most, 1, Floats>(shares, stride, values, rows, size, sums, column);
    mix_columns<Isa, most, 1, float>(shares, stride, values, rows, size, sums, column);
  }
  if constexpr (most > 1)
    mix_queries<Isa, most / 2>(shares, stride, count, values, rows, size, sums);
}

template <class Isa>
void mix(const float* shares, std::size_t stride, int count, const float* values, int rows,
         int size, float* sums) {
  constexpr int kRows = 64;  // which stay in the nearest cache for all the queries
  for (int row = 0; row < rows; row += kRows)
    mix_queries<Isa, Isa::kRegisters / 8>(shares + row, stride, count,
                                          values + static_cast<std::size_t>(row) * size,
                                          least(kRows, rows - row), size, sums);
}

}  // namespace
}  // namespace ssdc::kernels
