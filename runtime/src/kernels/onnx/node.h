// A node of a graph, as its kernel sees it. A file may be damaged, so every shape is checked.
#pragma once

#include <algorithm>
#include <array>
#include <functional>
#include <stdexcept>
#include <string>

#include "kernels/onnx/c_api.h"
#include "kernels/path.h"

namespace ssdc::kernels {

inline constexpr std::int64_t kLargest = 1
                                         << 28;  // of a size, so that a few can be added in an int

inline void require(bool condition, const char* problem) {
  if (!condition) throw std::invalid_argument(problem);
}

using Dimensions = std::initializer_list<std::int64_t>;
inline constexpr std::int64_t kAny = -1;

struct Array {
  void* data;
  ort::Type type;
  std::size_t rank;
  std::array<std::int64_t, 4> shape;

  int operator[](std::size_t axis) const { return static_cast<int>(shape[axis]); }
  std::size_t size() const {
    std::size_t count = 1;
    for (std::size_t axis = 0; axis < rank; ++axis) count *= shape[axis];
    return count;
  }

  template <class Value = float>
  const Value* values() const {
    return static_cast<const Value*>(data);
  }
};

// When the graph is loaded.
struct Node {
  const ort::Table* table;
  const ort::Attributes* attributes;
  const Path& path;

  int integer(const char* name, int least) const {
    std::int64_t value = 0;
    check(table, ort::KernelInfoGetAttribute_int64(table, attributes, name, &value));
    if (value < least || value > kLargest)
      throw std::invalid_argument(std::string(name) + " is out of range");
    return static_cast<int>(value);
  }

  float number(const char* name) const {
    float value = 0;
    check(table, ort::KernelInfoGetAttribute_float(table, attributes, name, &value));
    return value;
  }
};

// Each time that it runs.
struct Run {
  const ort::Table* table;
  ort::Context* context;

  std::size_t inputs() const {
    std::size_t count = 0;
    check(table, ort::KernelContext_GetInputCount(table, context, &count));
    return count;
  }

  Array input(std::size_t index, ort::Type type, Dimensions shape) const {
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
      throw std::invalid_argument("input " + std::to_string(index) +
                                  " has the wrong type or shape");
    return array;
  }

  void* output(std::size_t index, const std::int64_t* shape, std::size_t rank) const {
    ort::Value* value = nullptr;
    check(table, ort::KernelContext_GetOutput(table, context, index, shape, rank, &value));
    require(value, "an output is missing");
    void* data = nullptr;
    check(table, ort::GetTensorMutableData(table, value, &data));
    return data;
  }

  template <class Value = float>
  Value* output(std::size_t index, Dimensions shape) const {
    return static_cast<Value*>(output(index, shape.begin(), shape.size()));
  }

  // An output that starts as a copy of an input. Bound to one buffer, they need no copying.
  template <class Value = float>
  Value* update(std::size_t index, const Array& input) const {
    auto* data = static_cast<Value*>(output(index, input.shape.data(), input.rank));
    if (data != input.data) std::copy_n(input.values<Value>(), input.size(), data);
    return data;
  }
};

using Kernel = std::function<void(const Run&)>;

}  // namespace ssdc::kernels
