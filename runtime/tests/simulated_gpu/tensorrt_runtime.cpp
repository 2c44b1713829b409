#include <cstring>

#include "NvInferRuntime.h"

namespace nvinfer1 {
namespace {

ICudaEngine::Tensor describe(TensorIOMode mode, const Ort::TypeInfo& type) {
  const auto tensor = type.GetTensorTypeAndShapeInfo();
  const std::vector<const char*> symbols = tensor.GetSymbolicDimensions();
  return {mode,
          static_cast<DataType>(tensor.GetElementType()),
          tensor.GetShape(),
          {symbols.begin(), symbols.end()}};
}

}  // namespace

ICudaEngine* IRuntime::deserializeCudaEngine(const void* plan, std::size_t size) {
  try {
    return new ICudaEngine(environment, std::string(static_cast<const char*>(plan), size));
  } catch (const Ort::Exception&) {
    logger.log(ILogger::Severity::kERROR, "the plan is for another version");
    return nullptr;
  }
}

ICudaEngine::ICudaEngine(const Ort::Env& environment, const std::string& onnx) {
  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(1);
  session = Ort::Session(environment, onnx.c_str(), options);
  std::size_t index = 0;
  for (const std::string& name : session.GetInputNames())
    tensors[name] = describe(TensorIOMode::kINPUT, session.GetInputTypeInfo(index++));
  index = 0;
  for (const std::string& name : session.GetOutputNames())
    tensors[name] = describe(TensorIOMode::kOUTPUT, session.GetOutputTypeInfo(index++));
}

IExecutionContext* ICudaEngine::createExecutionContext(ExecutionContextAllocationStrategy) {
  return new IExecutionContext(*this);
}

bool IExecutionContext::setInputShape(const char* name, const Dims& dims) {
  const ICudaEngine::Tensor& tensor = engine_.tensors.at(name);
  for (std::size_t axis = 0; axis < tensor.shape.size(); ++axis)
    if (tensor.shape[axis] < 0) sizes_.emplace(tensor.symbols[axis], dims.d[axis]);
  return true;
}

Dims IExecutionContext::getTensorShape(const char* name) const {
  const ICudaEngine::Tensor& tensor = engine_.tensors.at(name);
  Dims dims{static_cast<int>(tensor.shape.size()), {}};
  for (int axis = 0; axis < dims.nbDims; ++axis)
    dims.d[axis] = tensor.shape[axis] < 0 ? sizes_.at(tensor.symbols[axis]) : tensor.shape[axis];
  return dims;
}

bool IExecutionContext::setTensorAddress(const char* name, void* address) {
  return addresses_.emplace(name, address).second;
}

void IExecutionContext::setDeviceMemoryV2(void* memory, std::int64_t size) {
  simulated_require(size >= engine_.getDeviceMemorySizeV2(), "the activations have room");
  activations_ = memory;
}

bool IExecutionContext::enqueueV3(cudaStream_t stream) {
  simulated_require(is_warm_ || !stream->captured, "a context runs once before it is captured");
  is_warm_ = true;
  stream->push([this] { compute(); });
  return true;
}

void IExecutionContext::compute() {
  std::memset(activations_, 0xff, engine_.getDeviceMemorySizeV2());
  const auto memory = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault);
  Ort::IoBinding binding(engine_.session);
  for (const auto& [name, tensor] : engine_.tensors) {
    const Dims dims = getTensorShape(name.c_str());
    // As in TensorRT, nothing says how large the buffer is.
    const auto value =
        Ort::Value::CreateTensor(memory, addresses_.at(name), SIZE_MAX, dims.d, dims.nbDims,
                                 static_cast<ONNXTensorElementDataType>(tensor.type));
    tensor.mode == TensorIOMode::kINPUT ? binding.BindInput(name.c_str(), value)
                                        : binding.BindOutput(name.c_str(), value);
  }
  engine_.session.Run(Ort::RunOptions(), binding);
}

}  // namespace nvinfer1

void* simulated_tensorrt(const char* symbol) {
  const std::map<std::string, int (*)()> versions = {
      {"getInferLibMajorVersion", [] { return NV_TENSORRT_MAJOR; }},
      {"getInferLibMinorVersion", [] { return NV_TENSORRT_MINOR; }},
      {"getInferLibPatchVersion", [] { return 0; }},
      {"getInferLibBuildVersion", [] { return 1; }}};
  if (symbol != std::string("createInferRuntime_INTERNAL"))
    return reinterpret_cast<void*>(versions.at(symbol));
  return reinterpret_cast<void*>(+[](void* logger, int) -> void* {
    return new nvinfer1::IRuntime{*static_cast<nvinfer1::ILogger*>(logger)};
  });
}
