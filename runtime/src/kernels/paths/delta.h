// The gated delta rule's inner loops. A lane holds one column of a state, and a whole sum.
#pragma once

#include "kernels/paths/vectors.h"

namespace ssdc::kernels {
namespace {

// `vectors` of columns at a time, from `column` on. Returns the first that is left.
template <int vectors, class Vector, bool is_new>
SSDC_INLINE int delta_columns(const DeltaStep step, int column) {
  constexpr int kWidth = sizeof(Vector) / sizeof(float);
  for (; column + vectors * kWidth <= step.size; column += vectors * kWidth) {
    const auto at = [&](int row, int part) { return row * step.size + column + part * kWidth; };
    Vector update[vectors] = {}, result[vectors] = {};
    for (int row = 0; is_new && row < step.rows; ++row) {
      SSDC_UNROLL
      for (int part = 0; part < vectors; ++part)
        update[part] += load<Vector>(step.from + at(row, part)) * step.key[row];
    }
    SSDC_UNROLL
    for (int part = 0; part < vectors; ++part) {
      if constexpr (is_new)
        store(step.update + at(0, part),
              (load<Vector>(step.value + at(0, part)) - update[part] * step.decay) * step.rate);
      update[part] = load<Vector>(step.update + at(0, part));
    }
    for (int row = 0; row < step.rows; ++row) {
      const float key = step.key[row], query = is_new ? step.query[row] : 0;
      SSDC_UNROLL
      for (int part = 0; part < vectors; ++part) {
        const Vector next =
            load<Vector>(step.from + at(row, part)) * step.decay + update[part] * key;
        store(step.to + at(row, part), next);
        if constexpr (is_new) result[part] += next * query;
      }
    }
    for (int part = 0; is_new && part < vectors; ++part)
      store(step.result + at(0, part), result[part]);
  }
  return column;
}

void delta(const DeltaStep& step) {
  if (step.query) {
    delta_columns<1, float, true>(step, delta_columns<4, Floats, true>(step, 0));
  } else {
    delta_columns<1, float, false>(step, delta_columns<4, Floats, false>(step, 0));
  }
}

}  // namespace
}  // namespace ssdc::kernels
