// Attention's inner loops over an int8 cache. A level times its step is exact in fp32, so they give
// what the fp32 loops would over those products.
#pragma once

#include "kernels/paths/attention.h"

namespace ssdc::kernels {
namespace {

SSDC_INLINE float step_of(std::uint16_t bits) {
  const std::uint32_t wide = std::uint32_t{bits} << 16;
  return load<float>(&wide);
}

void round_row(const float* values, int size, std::int8_t* levels, std::uint16_t* step) {
  using Bytes = std::uint8_t __attribute__((vector_size(kLanes)));
  // Magnitudes order as their bits do, with NaN above all, so a NaN reaches the results.
  Ints peaks = Ints(splat(1e-30f));
  for (int index = 0; index < size; index += kLanes)
    peaks = larger(peaks, Ints(load_some(values + index, size - index)) & 0x7FFFFFFF);
  const std::uint32_t bits = Words(Floats(splat(largest_lane(peaks))) / 127)[0];
  // To the nearest bf16, which is near enough that no level passes 127.
  *step = bits > 0x7F800000 ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
  const float divisor = step_of(*step);
  for (int index = 0; index < size; index += kLanes) {
    const Floats rounded = load_some(values + index, size - index) / divisor + kRounder;
    const Bytes bytes = __builtin_convertvector(Words(rounded), Bytes);
    __builtin_memcpy(levels + index, &bytes, least(kLanes, size - index));
  }
}

// Up to kLanes keys, to [size, kLanes].
template <class Isa>
SSDC_INLINE void lay_levels_across(const std::int8_t* keys, const std::uint16_t* steps, int rows,
                                   int size, float* across) {
  using Halves = std::uint16_t __attribute__((vector_size(2 * kLanes)));
  Halves bits{};
  if (rows >= kLanes) {
    bits = load<Halves>(steps);
  } else {
    __builtin_memcpy(&bits, steps, sizeof(*steps) * rows);
  }
  const Floats step = Floats(__builtin_convertvector(bits, Words) << 16);
  int column = 0;
  for (; column + 4 * kLanes <= size; column += 4 * kLanes) {  // a lane moves 4 levels at once
    Floats square[kLanes];
    SSDC_UNROLL
    for (int row = 0; row < kLanes; ++row)
      square[row] = load(keys + least(row, rows - 1) * size + column);
    transpose<kLanes / 2>(square, Lanes{});
    SSDC_UNROLL
    for (int word = 0; word < kLanes; ++word) {
      SSDC_UNROLL
      for (int byte = 0; byte < 4; ++byte)
        store(across + (column + 4 * word + byte) * kLanes,
              to_floats(Ints(Words(square[word]) << (24 - 8 * byte)) >> 24) * step);
    }
  }
  for (; column + kLanes <= size; column += kLanes) {
    Floats square[kLanes];
    SSDC_UNROLL
    for (int row = 0; row < kLanes; ++row)
      square[row] = to_floats(Isa::load_levels(keys + least(row, rows - 1) * size + column));
    transpose<kLanes / 2>(square, Lanes{});
    SSDC_UNROLL
    for (int row = 0; row < kLanes; ++row)
      store(across + (column + row) * kLanes, square[row] * step);
  }
  for (; column < size; ++column)
    for (int row = 0; row < kLanes; ++row)
      across[column * kLanes + row] = keys[least(row, rows - 1) * size + column] * step[row];
}

template <class Isa>
void score_int8(const float* queries, int count, Int8Rows keys, Int8Rows values, int rows, int size,
                float* scores, std::size_t stride, float* scratch) {
  constexpr std::uintptr_t kAhead = 4096;
  for (int row = 0; row < rows; row += kLanes) {
    const std::size_t offset = static_cast<std::size_t>(row) * size;
    for (int line = 0; line < kLanes * size; line += 64) {
      const auto key = reinterpret_cast<std::uintptr_t>(keys.levels) + offset + line + kAhead;
      const auto value = reinterpret_cast<std::uintptr_t>(values.levels) + offset + line;
      __builtin_prefetch(reinterpret_cast<const void*>(key), 0, 2);
      __builtin_prefetch(reinterpret_cast<const void*>(value), 0, 2);
    }
    lay_levels_across<Isa>(keys.levels + offset, keys.steps + row, rows - row, size, scratch);
    score_queries<Isa, 8>(queries, count, scratch, size, scores + row, stride);
  }
}

template <class Isa>
void mix_int8(const float* shares, std::size_t stride, int count, Int8Rows values, int rows,
              int size, float* sums, float* scratch) {
  for (int first = 0; first < rows; first += kRestoredRows) {
    const int many = least(kRestoredRows, rows - first);
    for (int row = 0; row < many; ++row) {
      const std::int8_t* from = values.levels + static_cast<std::size_t>(first + row) * size;
      const float step = step_of(values.steps[first + row]);
      float* const to = scratch + row * size;
      int column = 0;
      for (; column + kLanes <= size; column += kLanes)
        store(to + column, to_floats(Isa::load_levels(from + column)) * step);
      for (; column < size; ++column) to[column] = from[column] * step;
    }
    mix_queries<Isa, Isa::kRegisters / 8>(shares + first, stride, count, scratch, many, size, sums);
  }
}

}  // namespace
}  // namespace ssdc::kernels
