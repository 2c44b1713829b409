// Tree attention over static caches, for any number of slots.
#pragma once

#include <vector>

#include "kernels/path.h"

namespace ssdc::kernels {

struct AttentionLayer {
  int heads, key_heads, size;  // `size` is a head's
  int capacity;                // rows of a cache
  const float *cosines, *sines;
  int pairs;                // those are [positions, pairs]. Feature i turns with i + pairs
  int first;                // no prefix includes the rows before this one
  int sliding;              // the most positions that a token sees, counting its own
  float cap = 0;            // if not 0, the scores are squeezed to within this
  bool only_reads = false;  // another layer's cache; a token then has queries alone
  // If not 0, the caches are int8, and each run of so many features was turned by a Hadamard matrix
  // before it was rounded. It is a power of two that divides `size`.
  int turn = 0;
};

struct AttendingToken {
  const float* qkv;  // [heads + 2 * key_heads, size]
  float* result;     // [heads, size]
  int position;
  int row;                   // where its key and value go
  int prefix;                // it sees the rows before this one,
  const std::int32_t* path;  // and these: its own, its parent's, and so on. Some may repeat
};

struct AttendingSlot {
  float *keys, *values;  // [key_heads, capacity, size]
  int path_length;
  std::vector<AttendingToken> tokens;
  int base = 0;                         // the position of the caches' first row
  Int8Rows int8_keys{}, int8_values{};  // in place of the two above, if the layer has a `turn`
};

// Rotates queries and keys, writes keys and values to the caches, and attends. A token's rows are
// added up in the order of their positions, wherever they lie, and no other row can affect it.
void attend(const Path& path, const AttentionLayer& layer, const std::vector<AttendingSlot>& slots);

}  // namespace ssdc::kernels
