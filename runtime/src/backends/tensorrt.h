// The backend for TensorRT and TensorRT-RTX, and the thin adapter through which it reaches them.
#pragma once

#include "backends/cuda.h"
#include "bundle/cache_file.h"

namespace ssdc {

// An input or output, as an engine's context has it.
struct EngineTensor {
  std::string name;
  bool is_input;
  std::optional<DType> dtype;  // unset for a type that no bundle has
  bool is_on_device;
  std::vector<std::int64_t> shape;
  std::string aliased_input;  // whose memory an output shares, if any
};

// What TensorRT has learnt of a GPU's kernels.
struct KernelCacheFile : CacheFile {
  KernelCacheFile(const std::string& kind, const std::string& version, const std::string& gpu)
      : CacheFile(as_name(version + "-" + gpu + "." + kind)) {}

  static std::string as_name(std::string text) {
    for (char& letter : text) letter = letter == ' ' || letter == '/' ? '-' : letter;
    return text;
  }
};

// TensorRT's headers are in no package, so there are two of these: tensorrt_sdk.cpp, and
// ssdc_runtime/backends/tensorrt.py over its Python package. They check nothing. A failure is a
// DeviceError that holds what TensorRT logged. All but `version` need the CUDA context current.
class TensorRt {
 public:
  using Address = CudaDriver::Address;

  virtual ~TensorRt() = default;

  virtual std::string version() const = 0;
  // Loads an engine. Returns the bytes that its activations need.
  virtual std::size_t load(const std::filesystem::path& engine) = 0;
  // Makes a context at the call's profile and shapes, which takes the next number from 0.
  // TensorRT-RTX compiles kernels for it, unless they are among `kernels`.
  virtual std::vector<EngineTensor> add_context(const Call& call, Address stream,
                                                const std::string& kernels) = 0;
  virtual void bind(int context, const std::map<std::string, Address>& tensors, Address activations,
                    std::size_t activation_bytes) = 0;
  virtual void enqueue(int context, Address stream) = 0;
  // All that TensorRT-RTX has compiled or been given, for a later process.
  virtual std::string kernels() = 0;
};

std::shared_ptr<CudaBackend> open_tensorrt(std::shared_ptr<TensorRt> tensorrt, Driver driver,
                                           int ordinal);
// Only in a build that has TensorRT's headers.
std::shared_ptr<TensorRt> adapt_tensorrt(const Library& library);

// The command that mends a bundle's engines, for messages.
std::string rebuild_advice(const std::filesystem::path& bundle, const std::string& flags = "");

}  // namespace ssdc
