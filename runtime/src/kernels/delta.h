// Gated DeltaNet for a tree of tokens in one slot. The compiler's lowering/delta.py has the terms.
#pragma once

#include "kernels/path.h"

namespace ssdc::kernels {

struct DeltaLayer {
  int key_heads, value_heads, key_size, value_size;
  int history;           // earlier tokens that the convolution reads
  const float* filters;  // [history + 1, channels]
  const float* rates;    // [2, value_heads]: the factor of each head's log decay, and its bias

  int keys() const { return key_heads * key_size; }
  int values() const { return value_heads * value_size; }
  int channels() const { return 2 * keys() + values(); }
  // A table's row: its input, key, update, log decay, and the sum of those along its path.
  std::size_t row() const { return channels() + keys() + values() + 2 * value_heads; }
};

struct DeltaPass {
  int span, rows;  // of the pass, and of the table
  const float *inputs, *gates, *table;
  const std::int32_t *folded, *tail, *ancestors, *older, *history;
  float *state, *latest;  // which are updated
  float *results, *new_rows;
};

// Each token's state is made by one step from its parent's, and folding repeats those very steps.
// So a result does not depend on how the tokens before it were divided into passes.
void run_delta(const Path& path, const DeltaLayer& layer, const DeltaPass& pass);

}  // namespace ssdc::kernels
