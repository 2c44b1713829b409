#include <atomic>
#include <memory>

#ifdef __linux__
#include <sys/mman.h>
#endif

#include "kernels/onnx/operators.h"
#include "kernels/product.h"
#include "kernels/thread_pool.h"

namespace ssdc::kernels {
namespace {

constexpr int kMostInputs = 1 << 17;  // past it, a sum could overflow 32 bits

// If the file is not cached yet, this has it read into huge pages, which saves a pass about 4%.
void ask_for_huge_pages([[maybe_unused]] const void* data, [[maybe_unused]] std::size_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr std::uintptr_t kHuge = 2 << 20;
  const auto start = reinterpret_cast<std::uintptr_t>(data);
  const std::uintptr_t first = (start + kHuge - 1) & -kHuge, end = (start + bytes) & -kHuge;
  if (first < end) madvise(reinterpret_cast<void*>(first), end - first, MADV_HUGEPAGE);
#endif
}

// What a product knows from the last time that its graph ran.
struct Memory {
  std::atomic<bool> has_run{false};
  std::atomic<const void*> next_weights{nullptr};  // of the product that followed it
  std::atomic<std::size_t> next_bytes{0};
};

// Nobody can tell beforehand which part of a bank will be read.
void prepare_to_read(const std::shared_ptr<Memory>& own, const Array& weights, bool is_bank) {
  const std::size_t bytes = weights.size() * (weights.type == ort::fp32 ? sizeof(float) : 1);
  if (!own->has_run.exchange(true)) ask_for_huge_pages(weights.data, bytes);
  thread_local std::shared_ptr<Memory> previous;
  if (previous) previous->next_weights = weights.data, previous->next_bytes = is_bank ? 0 : bytes;
  previous = own;
  expect_to_read(own->next_weights, own->next_bytes);
}

// They are the last input, and x has a row for each token or for each choice.
Choices read_choices(const Run& run, const Array& x, int experts) {
  const Array array = run.input(run.inputs() - 1, ort::int32, {kAny, kAny});
  const std::int32_t* first = array.values<std::int32_t>();
  require(array.size() <= kLargest, "there are too many choices");
  const int rows = static_cast<int>(array.size());
  require(x[0] == rows || x[0] == array[0], "the choices do not fit the tokens");
  require(std::all_of(first, first + rows, [&](int n) { return n >= 0 && n < experts; }),
          "a choice is not one of the experts");
  return {first, rows, x[0] == rows ? 1 : array[1]};
}

// `read_scales` fills in what the storage has besides its weights.
template <bool kRouted, class ReadScales>
Kernel product(const Node& node, Storage storage, ort::Type type, int step_inputs,
               ReadScales read_scales) {
  const int outputs = node.integer("outputs", 1);
  const int experts = kRouted ? node.integer("experts", 1) : 1;
  require(!kRouted || outputs % kPanel == 0, "an expert's outputs do not divide into panels");
  require(outputs <= kLargest / experts, "the experts have too many outputs");
  const int panels = (experts * outputs + kPanel - 1) / kPanel;
  const int turn =
      storage == Storage::int8 || storage == Storage::int4 ? node.integer("turn", 1) : 1;
  require((turn & (turn - 1)) == 0, "turn is not a power of two");
  return [=, &path = node.path, memory = std::make_shared<Memory>()](const Run& run) {
    const Array x = run.input(0, ort::fp32, {kAny, kAny});
    require(x[1] > 0 && x[1] % turn == 0, "the inputs do not divide into turns");
    require(storage != Storage::int8 || x[1] <= kMostInputs, "a matrix has over 131072 inputs");
    const int inputs = padded_inputs(x[1]);
    const Array weights =
        run.input(1, type, {panels, inputs / step_inputs, kPanel, type == ort::fp32 ? 1 : 4});
    Matrix matrix{storage, outputs, x[1], weights.values<std::byte>()};
    matrix.turn = turn;
    read_scales(run, panels, matrix);
    prepare_to_read(memory, weights, kRouted);
    const Choices choices = kRouted ? read_choices(run, x, experts) : Choices{nullptr, x[0], 1};
    float* results = run.output(0, {choices.rows, outputs});
    if (choices.rows == 0) return;
    if (kRouted) return multiply(path, matrix, x.values(), choices, results);
    multiply(path, matrix, x.values(), x[0], results);
  };
}

void read_row_scales(const Run& run, int panels, Matrix& matrix) {
  matrix.scales = run.input(2, ort::fp32, {panels * kPanel}).data;
  matrix.sums = run.input(3, ort::int32, {panels * kPanel}).values<std::int32_t>();
}

void read_int4_scales(const Run& run, int panels, Matrix& matrix) {
  matrix.block = kInt4Block;
  require(matrix.inputs % kInt4Block == 0, "the inputs do not divide into blocks");
  matrix.scales = run.input(2, ort::bf16, {panels, matrix.inputs / kInt4Block, kPanel}).data;
  matrix.gains = run.input(3, ort::fp32, {matrix.inputs}).values();
}

void read_block_scales(const Run& run, int panels, Matrix& matrix) {
  const Array scales = run.input(2, ort::fp32, {panels, kAny, kPanel});
  matrix.scales = scales.data;
  matrix.block = scales[1] * 16 == matrix.inputs ? 16 : 32;
  require(scales.shape[1] * matrix.block == matrix.inputs, "a block must have 16 or 32 inputs");
  const Array zeros = run.input(3, ort::int8, {kAny, kAny, kAny});
  if (zeros.size() == 1 && *zeros.values<std::int8_t>() == 0) return;
  require(zeros.shape == scales.shape, "zeros must be a single 0, or have the scales' shape");
  matrix.zeros = zeros.values<std::int8_t>();
}

}  // namespace

Kernel float_product(const Node& node) {
  return product<false>(node, Storage::fp32, ort::fp32, 1, [](const Run&, int, Matrix&) {});
}

Kernel int8_product(const Node& node) {
  return product<false>(node, Storage::int8, ort::int8, 4, read_row_scales);
}

Kernel int4_product(const Node& node) {
  return product<false>(node, Storage::int4, ort::uint8, 8, read_int4_scales);
}

Kernel int8_block_product(const Node& node) {
  return product<false>(node, Storage::int8_blocks, ort::int8, 4, read_block_scales);
}

Kernel int4_block_product(const Node& node) {
  return product<false>(node, Storage::int4_blocks, ort::uint8, 8, read_block_scales);
}

Kernel routed_float_product(const Node& node) {
  return product<true>(node, Storage::fp32, ort::fp32, 1, [](const Run&, int, Matrix&) {});
}

Kernel routed_int8_product(const Node& node) {
  return product<true>(node, Storage::int8, ort::int8, 4, read_row_scales);
}

Kernel routed_int4_product(const Node& node) {
  return product<true>(node, Storage::int4, ort::uint8, 8, read_int4_scales);
}

Kernel routed_int8_block_product(const Node& node) {
  return product<true>(node, Storage::int8_blocks, ort::int8, 4, read_block_scales);
}

Kernel routed_int4_block_product(const Node& node) {
  return product<true>(node, Storage::int4_blocks, ort::uint8, 8, read_block_scales);
}

}  // namespace ssdc::kernels
