#include "kernels/delta.h"
#include "kernels/onnx/operators.h"

namespace ssdc::kernels {

Kernel gated_delta(const Node& node) {
  return [&path = node.path](const Run& run) {
    enum { kInputs, kGates, kFilters, kRates, kState, kLatest, kTable, kFolded };
    const Array state = run.input(kState, ort::fp32, {kAny, kAny, kAny, kAny});
    require(std::all_of(state.shape.begin(), state.shape.end(),
                        [](std::int64_t size) { return size > 0 && size <= 512; }),
            "the state's sizes are out of range");
    DeltaLayer layer{state[0], state[0] * state[1], state[2], state[3], 0, nullptr, nullptr};
    const int channels = layer.channels(), row = static_cast<int>(layer.row());
    const Array latest = run.input(kLatest, ort::fp32, {kAny, channels});
    const Array inputs = run.input(kInputs, ort::fp32, {kAny, channels});
    const Array table = run.input(kTable, ort::fp32, {kAny, row});
    const int span = inputs[0], rows = table[0], history = layer.history = latest[0];
    require(span <= 4096 && rows <= 4096 && history <= 64, "the pass is too large");
    layer.filters = run.input(kFilters, ort::fp32, {history + 1, channels}).values();
    layer.rates = run.input(kRates, ort::fp32, {2, layer.value_heads}).values();

    std::size_t next = kFolded;
    const auto integers = [&](Dimensions shape, int least, int end) {
      const Array array = run.input(next++, ort::int32, shape);
      const int* values = array.values<int>();
      require(std::all_of(values, values + array.size(),
                          [&](int value) { return value >= least && value < end; }),
              "an index is out of range");
      return values;
    };
    run_delta(
        path, layer,
        {span, rows, inputs.values(),
         run.input(kGates, ort::fp32, {span, 2 * layer.value_heads}).values(), table.values(),
         integers({rows}, 0, 2), integers({history}, -rows, history), integers({span, span}, 0, 2),
         integers({span, rows}, 0, 2), integers({span, history}, -rows, history + span),
         run.update(1, state), run.update(2, latest), run.output(0, {span, layer.values()}),
         run.output(3, {span, row})});
  };
}

}  // namespace ssdc::kernels
