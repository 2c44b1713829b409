// The calls of TensorRT's runtime that the backend makes, simulated with ONNX Runtime on a CPU.
// A plan is the path of an ONNX file. This tests the backend's own logic, and not TensorRT's.
#pragma once

#include <onnxruntime_cxx_api.h>

#include <map>

#include "simulated_gpu.h"

#define NV_TENSORRT_MAJOR 10
#define NV_TENSORRT_MINOR 15
#define NV_TENSORRT_VERSION 101500

namespace nvinfer1 {

// As ONNX numbers them.
enum class DataType { kFLOAT = 1, kINT8 = 3, kINT32 = 6, kHALF = 10, kBF16 = 16 };
enum class TensorIOMode { kNONE, kINPUT, kOUTPUT };
enum class TensorLocation { kDEVICE };
enum class ExecutionContextAllocationStrategy { kUSER_MANAGED };

struct Dims {
  static constexpr int MAX_DIMS = 8;
  int nbDims;
  std::int64_t d[MAX_DIMS];
};

struct ILogger {
  enum class Severity { kERROR };
  virtual ~ILogger() = default;
  virtual void log(Severity severity, const char* message) noexcept = 0;
};

class IExecutionContext;

struct ICudaEngine {
  struct Tensor {
    TensorIOMode mode;
    DataType type;
    std::vector<std::int64_t> shape;   // -1 where it has a symbol
    std::vector<std::string> symbols;  // such as "width"
  };

  ICudaEngine(const Ort::Env& environment, const std::string& onnx);
  IExecutionContext* createExecutionContext(ExecutionContextAllocationStrategy);

  std::int64_t getDeviceMemorySizeV2() const { return 256 * tensors.size(); }
  int getNbIOTensors() const { return static_cast<int>(tensors.size()); }
  const char* getIOTensorName(int i) const { return std::next(tensors.begin(), i)->first.c_str(); }
  DataType getTensorDataType(const char* name) const { return tensors.at(name).type; }
  TensorLocation getTensorLocation(const char*) const { return TensorLocation::kDEVICE; }
  TensorIOMode getTensorIOMode(const char* name) const {
    return tensors.count(name) ? tensors.at(name).mode : TensorIOMode::kNONE;
  }

  const char* getAliasedInputTensor(const std::string& output) const {
    const auto input = tensors.find(output.substr(0, output.rfind(".updated")));
    return input->first == output ? nullptr : input->first.c_str();
  }

  Ort::Session session{nullptr};
  std::map<std::string, Tensor> tensors;
};

class IExecutionContext {
 public:
  explicit IExecutionContext(ICudaEngine& engine) : engine_(engine) {}

  bool setOptimizationProfileAsync(int, cudaStream_t) { return true; }
  bool setInputShape(const char* name, const Dims& dims);
  Dims getTensorShape(const char* name) const;
  bool setTensorAddress(const char* name, void* address);
  void setDeviceMemoryV2(void* memory, std::int64_t size);
  bool enqueueV3(cudaStream_t stream);

 private:
  void compute();

  ICudaEngine& engine_;
  std::map<std::string, std::int64_t> sizes_;  // by symbol
  std::map<std::string, void*> addresses_;
  void* activations_ = nullptr;
  bool is_warm_ = false;
};

struct IRuntime {
  ICudaEngine* deserializeCudaEngine(const void* plan, std::size_t size);

  ILogger& logger;
  Ort::Env environment{ORT_LOGGING_LEVEL_ERROR};
};

}  // namespace nvinfer1
