// Logit processing and ranking, for one row. The compiler's graphs/scores.py defines them.
#pragma once

#include <array>

#include "kernels/path.h"
#include "names.h"

namespace ssdc::kernels {

using Settings = std::array<float, names::SETTINGS_SIZE>;

// What the penalties see.
struct History {
  const std::int32_t* counts;   // for each token: twice its count in the output, plus 1 if prompted
  const std::int32_t* drafted;  // the tokens of the row's own path, then -1
  int depth;
};

// Penalties, temperature and filters. A filter that is not set costs nothing.
void process_logits(const Path& path, const float* logits, int vocabulary, const Settings& settings,
                    const History& history, float* scores);

// The `count` largest values in falling order, and their columns. The first of equal values wins.
void rank(const float* values, int size, int count, float* best, std::int32_t* columns);

}  // namespace ssdc::kernels
