// The operators that treat each row of their first input by itself.
#include <cstring>

#include "kernels/onnx/operators.h"
#include "kernels/sampling.h"
#include "kernels/thread_pool.h"

namespace ssdc::kernels {
namespace {

// `nanoseconds` is for one value.
template <class Function>
void for_each_row(const Array& x, double nanoseconds, const Function& function) {
  parallel_for(x[0], nanoseconds * static_cast<double>(x.size()),
               [&](std::size_t row) { function(row, x.values() + row * x[1]); });
}

Kernel gate(const Node& node, Activation activation) {
  return [activation, &path = node.path](const Run& run) {
    const Array x = run.input(0, ort::fp32, {kAny, kAny});
    require(x[1] % 2 == 0, "the gates and their values differ in number");
    const int size = x[1] / 2;
    float* out = run.output(0, {x[0], size});
    for_each_row(x, 0.2, [&](std::size_t row, const float* gates) {
      path.gate(activation, gates, gates + size, size, out + row * size);
    });
  };
}

}  // namespace

Kernel rms_norm(const Node& node) {
  return [epsilon = node.number("epsilon"), &path = node.path](const Run& run) {
    const Array x = run.input(0, ort::fp32, {kAny, kAny});
    const float* gains = run.input(1, ort::fp32, {x[1]}).values();
    float* out = run.output(0, {x[0], x[1]});
    for_each_row(x, 0.05, [&](std::size_t row, const float* values) {
      path.rms_norm(values, gains, x[1], epsilon, out + row * x[1]);
    });
  };
}

Kernel silu_gate(const Node& node) { return gate(node, Activation::silu); }
Kernel gelu_gate(const Node& node) { return gate(node, Activation::gelu); }
Kernel sigmoid_gate(const Node& node) { return gate(node, Activation::sigmoid); }

Kernel soft_cap(const Node& node) {
  return [limit = node.number("limit"), &path = node.path](const Run& run) {
    const Array x = run.input(0, ort::fp32, {kAny, kAny});
    float* out = run.output(0, {x[0], x[1]});
    for_each_row(x, 0.2, [&](std::size_t row, const float* values) {
      path.cap(values, x[1], limit, out + row * x[1]);
    });
  };
}

Kernel scores(const Node& node) {
  return [&path = node.path](const Run& run) {
    const Array x = run.input(0, ort::fp32, {kAny, kAny});
    Settings settings;
    std::memcpy(&settings, run.input(1, ort::fp32, {1, names::SETTINGS_SIZE}).data,
                sizeof(settings));
    const int* counts = run.input(2, ort::int32, {x[1]}).values<int>();
    const Array drafted = run.input(3, ort::int32, {x[0], kAny});
    float* out = run.output(0, {x[0], x[1]});
    for_each_row(x, 0.3, [&](std::size_t row, const float* logits) {
      const History history{counts, drafted.values<int>() + row * drafted[1], drafted[1]};
      process_logits(path, logits, x[1], settings, history, out + row * x[1]);
    });
  };
}

Kernel perturb(const Node& node) {
  return [&path = node.path](const Run& run) {
    const Array x = run.input(0, ort::fp32, {kAny, kAny});
    const Array keys = run.input(1, ort::int32, {x[0], names::KEY_WORDS});
    const float noise = *run.input(2, ort::fp32, {1, 1}).values();
    float* out = run.output(0, {x[0], x[1]});
    for_each_row(x, 1, [&](std::size_t row, const float* values) {
      path.perturb(values, x[1], keys.values<int>() + row * keys[1], noise, out + row * x[1]);
    });
  };
}

Kernel top(const Node& node) {
  return [count = node.integer("count", 1)](const Run& run) {
    const Array x = run.input(0, ort::fp32, {kAny, kAny});
    require(count <= x[1], "count is more than a row has");
    float* best = run.output(0, {x[0], count});
    auto* columns = run.output<std::int32_t>(1, {x[0], count});
    for_each_row(x, 0.2, [&](std::size_t row, const float* values) {
      rank(values, x[1], count, best + row * count, columns + row * count);
    });
  };
}

}  // namespace ssdc::kernels
