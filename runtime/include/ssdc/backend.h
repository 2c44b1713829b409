// The interface between the loop and a device. A backend knows nothing of language models.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "ssdc/ssdc.h"

namespace ssdc {

enum class DType { fp32, fp16, bf16, int32, int8 };

// An input or output of a graph, stored densely at the start of a buffer. An output that shares
// its buffer with an input is a cache, and must be updated in place. A second input may view that
// cache in another shape, and does not depend on the rows that are being written.
struct Binding {
  std::string tensor;
  std::string buffer;
  DType dtype;
  std::vector<std::int64_t> shape;
};

// One graph at one static shape.
struct Call {
  std::string graph;
  std::filesystem::path onnx;
  std::filesystem::path engine;  // empty if the bundle has none
  int profile;                   // the engine's optimisation profile for this shape
  std::vector<Binding> inputs;
  std::vector<Binding> outputs;
  std::string built_by{};  // for messages: the TensorRT and GPU that made the engine, if known
  // Whether the graph was written for ssdc's CPU kernels. It defines each of them as an ONNX
  // function too, so a backend may ignore this.
  bool own_kernels = false;
};

// Operations take effect in the order of the calls, and only `read` has to wait for the device.
// The loop checks every name and range first, and calls a backend from one thread at a time.
// A backend reports failure by throwing. Offsets and sizes are in bytes.
class Backend {
 public:
  virtual ~Backend() = default;

  // Creates a buffer of zeros whose address never changes. Called only while loading.
  virtual void allocate(const std::string& buffer, std::size_t size) = 0;
  // Binds calls that always run together, and returns a handle for `run`. Only while loading.
  virtual int prepare(const std::vector<Call>& calls) = 0;
  // Called once all steps are prepared, for a backend to warm up. It must leave every buffer as it
  // was. Returns warnings for the user.
  virtual std::vector<std::string> finish_loading() { return {}; }

  // `data` may be reused as soon as this returns.
  virtual void write(const std::string& buffer, std::size_t offset, const void* data,
                     std::size_t size) = 0;
  virtual void read(const std::string& buffer, std::size_t offset, void* data,
                    std::size_t size) = 0;
  // Between two different buffers.
  virtual void copy(const std::string& to, std::size_t to_offset, const std::string& from,
                    std::size_t from_offset, std::size_t size) = 0;
  virtual void zero(const std::string& buffer) = 0;
  virtual void run(int step) = 0;
};

// The platforms, such as "cpu", that this build of the library has a native backend for.
std::vector<std::string> native_platforms();

// A new native backend on one device (by default 0), for an application to wrap or to mix with its
// own. Throws DeviceError, or std::invalid_argument for bad `hardware`.
std::shared_ptr<Backend> open_backend(const std::string& platform, const Hardware& hardware = {});

}  // namespace ssdc
