#include "kernels/onnx/node.h"

#include <algorithm>

namespace ssdc::kernels {
namespace {

constexpr std::int64_t kLargest = 1 << 28;  // of a size, so that a few can be added in an int

}  // namespace

std::size_t Array::size() const {
  std::size_t count = 1;
  for (std::size_t axis = 0; axis < rank; ++axis) count *= shape[axis];
  return count;
}

int Node::integer(const char* name, int least) const {
  std::int64_t value = 0;
  check(table, ort::KernelInfoGetAttribute_int64(table, attributes, name, &value));
  if (value < least || value > kLargest)
    throw std::invalid_argument(std::string(name) + " is out of range");
  return static_cast<int>(value);
}

float Node::number(const char* name) const {
  float value = 0;
  check(table, ort::KernelInfoGetAttribute_float(table, attributes, name, &value));
  return value;
}

std::size_t Run::inputs() const {
  std::size_t count = 0;
  check(table, ort::KernelContext_GetInputCount(table, context, &count));
  return count;
}

Array Run::input(std::size_t index, ort::Type type, Dimensions shape) const {
  ort::Value* value = nullptr;
  check(table, ort::KernelContext_GetInput(table, context, index, &value));
  require(value, "an input is missing");
  Array array{};
  check(table, ort::GetTensorMutableData(table, value, &array.data));
  ort::Shape* found = nullptr;
  check(table, ort::GetTensorTypeAndShape(table, value, &found));
  // These three cannot fail.
  ort::GetTensorElementType(table, found, &array.type);
  ort::GetDimensionsCount(table, found, &array.rank);
  ort::GetDimensions(table, found, array.shape.data(), std::min(array.rank, array.shape.size()));
  ort::ReleaseTensorTypeAndShapeInfo(table, found);

  const auto fits = [](std::int64_t wanted, std::int64_t size) {
    return wanted == kAny ? size <= kLargest : size == wanted;
  };
  if (type != array.type || array.rank != shape.size() ||
      !std::equal(shape.begin(), shape.end(), array.shape.begin(), fits))
    throw std::invalid_argument("input " + std::to_string(index) + " has the wrong type or shape");
  return array;
}

void* Run::output(std::size_t index, const std::int64_t* shape, std::size_t rank) const {
  ort::Value* value = nullptr;
  check(table, ort::KernelContext_GetOutput(table, context, index, shape, rank, &value));
  require(value, "an output is missing");
  void* data = nullptr;
  check(table, ort::GetTensorMutableData(table, value, &data));
  return data;
}

float* Run::update(std::size_t index, const Array& input) const {
  auto* data = static_cast<float*>(output(index, input.shape.data(), input.rank));
  if (data != input.data) std::copy_n(input.values(), input.size(), data);
  return data;
}

}  // namespace ssdc::kernels
