// Choosing each token's experts, and adding up their results.
#include "kernels/onnx/operators.h"
#include "kernels/sampling.h"
#include "kernels/scratch.h"
#include "kernels/thread_pool.h"

namespace ssdc::kernels {

Kernel route(const Node& node) {
  const int count = node.integer("count", 1);
  const bool is_normalised = node.integer("normalised", 0);
  return [=, &path = node.path](const Run& run) {
    const Array x = run.input(0, ort::fp32, {kAny, kAny});
    require(count <= x[1], "count is more than there are experts");
    float* all_shares = run.output(0, {x[0], count});
    auto* all_choices = run.output<std::int32_t>(1, {x[0], count});
    parallel_for(x[0], 2.0 * static_cast<double>(x.size()), [&](std::size_t token) {
      const float* logits = x.values() + token * x[1];
      float* shares = all_shares + token * count;
      std::int32_t* choices = all_choices + token * count;
      rank(logits, x[1], count, shares, choices);

      thread_local Scratch<float> scratch;
      float* odds = scratch(x[1] + 16);
      std::copy_n(logits, x[1], odds);
      const float of_all = path.exponentiate(odds, x[1]);
      float of_chosen = 0;
      for (int place = 0; place < count; ++place) of_chosen += odds[choices[place]];
      for (int place = 0; place < count; ++place)
        shares[place] = odds[choices[place]] / (is_normalised ? of_chosen : of_all);
    });
  };
}

Kernel blend(const Node&) {
  return [](const Run& run) {
    const Array shares = run.input(1, ort::fp32, {kAny, kAny});
    const Array x = run.input(0, ort::fp32, {shares.shape[0] * shares.shape[1], kAny});
    const std::size_t count = shares[1], size = x[1];
    float* out = run.output(0, {shares[0], x[1]});
    parallel_for(shares[0], 0.1 * static_cast<double>(x.size()), [&](std::size_t token) {
      float* sums = out + token * size;
      std::fill_n(sums, size, 0.0f);
      for (std::size_t row = token * count; row < (token + 1) * count; ++row) {
        const float share = shares.values()[row], *results = x.values() + row * size;
        for (std::size_t index = 0; index < size; ++index) sums[index] += share * results[index];
      }
    });
  };
}

}  // namespace ssdc::kernels
