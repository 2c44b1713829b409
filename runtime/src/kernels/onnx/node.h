// A node of a graph, as its kernel sees it. A file may be damaged, so every shape is checked.
#pragma once

#include <array>
#include <functional>
#include <stdexcept>
#include <string>

#include "kernels/onnx/c_api.h"
#include "kernels/path.h"

namespace ssdc::kernels {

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
  std::size_t size() const;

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

  int integer(const char* name, int least) const;
  float number(const char* name) const;
};

// Each time that it runs.
struct Run {
  const ort::Table* table;
  ort::Context* context;

  std::size_t inputs() const;
  Array input(std::size_t index, ort::Type type, Dimensions shape) const;
  void* output(std::size_t index, const std::int64_t* shape, std::size_t rank) const;

  template <class Value = float>
  Value* output(std::size_t index, Dimensions shape) const {
    return static_cast<Value*>(output(index, shape.begin(), shape.size()));
  }

  // An output that starts as a copy of an input. Bound to one buffer, they need no copying.
  float* update(std::size_t index, const Array& input) const;
};

using Kernel = std::function<void(const Run&)>;

}  // namespace ssdc::kernels
