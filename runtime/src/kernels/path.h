// A path is the kernels' inner loops, compiled for one instruction set.
//
// A token's result must not depend on what else is in its pass. So every floating-point sum has
// one order, whatever the number of tokens, threads or vector lanes. The compiler fuses nothing:
// only the fp32 product and attention ask for fused multiply-adds. So all paths give the same bits,
// but for those two on a portable path that has no such instruction.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace ssdc::kernels {

// A matrix is stored in panels of this many outputs. A panel is a run of steps, each of which has 4
// bytes for every output: 1 input in fp32, 4 in int8, or 8 in int4 (the first 4 in the low bits).
inline constexpr int kPanel = 32;
inline constexpr int kStepBytes = 4 * kPanel;
// The activations of a tile's tokens are interleaved, in chunks of this many bytes.
inline constexpr int kChunkBytes = 16;
inline constexpr int kMostTileTokens = 14;

enum class Storage {
  fp32,
  int8,  // a scale for each output. No two neighbouring levels add up to more than 128
  int4,  // unsigned, with a bf16 scale for each kInt4Block inputs
  // For a checkpoint's own levels, which were not turned. Activations are rounded by block too.
  int8_blocks,  // an fp32 scale and a zero for each block of inputs
  int4_blocks,  // likewise, and unsigned
};
inline constexpr int kStorages = 5;
inline constexpr int kInt4Block = 32;

// Of a token's rounded activations, or of one block of them.
struct Rounding {
  float step;
  std::int32_t offset;  // a block's levels, added up and negated. For `int4`, 8 times that
};

// A few tokens times one panel.
struct Tile {
  const std::byte* weights;
  const void* scales;            // [blocks, kPanel]
  const std::int8_t* zeros;      // [blocks, kPanel]; null if all are in the middle of the range
  const std::int32_t* sums;      // for `int8`: each output's levels, added up
  int inputs;                    // a multiple of 16
  int block;                     // inputs that share a scale
  const std::byte* activations;  // [chunks, tokens, kChunkBytes]
  const Rounding* roundings;     // [blocks, tokens]
  float* results;
  std::size_t stride;    // between the results of two tokens
  std::uintptr_t ahead;  // an address to prefetch from,
  int pace;              // and the bytes to prefetch for each that is read, in 1/256
};

struct Product {
  int most_tokens;
  int strips;  // the parts of a panel's outputs that a tile takes one after another
  void (*tiles[kMostTileTokens])(const Tile&);  // by tokens, less one
};

enum class Activation { silu, gelu, sigmoid };

// One token of the gated delta rule, in one head: to = from * decay + key x update.
struct DeltaStep {
  const float* from;  // [rows, size]
  float* to;          // which may be the same
  int rows, size;
  float decay;
  const float* key;
  float* update;
  // Without a query, the update is known. With one, the update is made from these, to pull the
  // key's value towards `value`, and `result` is the query's value afterwards.
  const float *query, *value;
  float rate;
  float* result;
};

// Rows of an int8 cache. A value is its level times its row's step.
struct Int8Rows {
  std::int8_t* levels;   // [rows, size]
  std::uint16_t* steps;  // [rows], in bf16
};
inline constexpr int kRestoredRows = 32;  // that are turned back into floats at a time

struct Path {
  const char* name;

  Product products[kStorages];
  // Multiplies each run of `size` values by a Hadamard matrix of 1 and -1. `count` is a multiple of
  // 16 and of `size`.
  void (*turn)(float* values, int count, int size);
  // One of a tile's `tokens` to int8. The two outputs start at that token's first entries.
  void (*round)(const float* values, int count, int block, Storage storage, int tokens,
                std::byte* activations, Rounding* roundings);

  void (*rms_norm)(const float* values, const float* gains, int count, float epsilon, float* out);
  void (*gate)(Activation activation, const float* gates, const float* values, int count,
               float* out);

  // limit * tanh(value / limit). It may work in place.
  void (*cap)(const float* values, int count, float limit, float* out);
  void (*delta)(const DeltaStep& step);

  // scores[query * stride + row], for `rows` keys and up to 15 more of no meaning. `scratch` holds
  // 16 keys. The rows of `values` are prefetched meanwhile.
  void (*score)(const float* queries, int count, const float* keys, const float* values, int rows,
                int size, float* scores, std::size_t stride, float* scratch);
  // Each becomes exp(value - the largest). Returns their sum. Up to 15 more are overwritten.
  float (*exponentiate)(float* values, int count);
  // Adds shares[query * stride + row] * values[row] to each query's `size` sums, row after row.
  void (*mix)(const float* shares, std::size_t stride, int count, const float* values, int rows,
              int size, float* sums);
  // One row of an int8 cache, and the same two loops over such rows. The `scratch` of the last
  // holds kRestoredRows values.
  void (*round_row)(const float* values, int size, std::int8_t* levels, std::uint16_t* step);
  void (*score_int8)(const float* queries, int count, Int8Rows keys, Int8Rows values, int rows,
                     int size, float* scores, std::size_t stride, float* scratch);
  void (*mix_int8)(const float* shares, std::size_t stride, int count, Int8Rows values, int rows,
                   int size, float* sums, float* scratch);

  // (value - the largest) / temperature. It may work in place.
  void (*temper)(const float* values, int count, float temperature, float* out);
  // Adds `noise` times the Gumbel noise of the compiler's graphs/noise.py.
  void (*perturb)(const float* values, int count, const std::int32_t* key, float noise, float* out);
};

// Those that this processor can run, the fastest first.
std::vector<const Path*> usable_paths();

// The fastest of them that the variable SSDC_CPU allows. Throws std::invalid_argument if that names
// no path of this architecture.
const Path& chosen_path();

}  // namespace ssdc::kernels
