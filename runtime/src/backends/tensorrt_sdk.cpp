// The adapter over TensorRT's C++ interface.
#include <NvInferRuntime.h>

#include <fstream>
#include <utility>

#include "backends/tensorrt.h"

#ifndef SSDC_TENSORRT_IS_RTX
static_assert(NV_TENSORRT_MAJOR * 100 + NV_TENSORRT_MINOR >= 1003, "ssdc needs TensorRT 10.3");
#endif

namespace ssdc {
namespace {

namespace trt = nvinfer1;

// TensorRT keeps the first logger that it is given for the whole process, so this one is never
// destroyed, and tells its callers apart by their thread.
struct Logger final : trt::ILogger {
  static inline thread_local std::string errors;

  void log(Severity severity, const char* message) noexcept override {
    constexpr std::size_t kMostKept = 4096;
    if (severity > Severity::kERROR || errors.size() > kMostKept) return;
    errors.append(errors.empty() ? "" : "; ").append(message);
  }
};

void require(bool has_succeeded) {
  const std::string errors = std::exchange(Logger::errors, {});
  if (!has_succeeded) throw DeviceError(errors.empty() ? "it gave no reason" : errors);
}

class TensorRtSdk final : public TensorRt {
 public:
  explicit TensorRtSdk(Library library) : library_(std::move(library)) {}

  std::string version() const override {
    std::string text;
    for (const std::string part : {"Major", "Minor", "Patch", "Build"}) {
      const auto number =
          reinterpret_cast<int (*)()>(library_(("getInferLib" + part + "Version").c_str()));
      text += (text.empty() ? "" : ".") + std::to_string(number());
    }
    return text;
  }

  std::size_t load(const std::filesystem::path& path) override {
    static trt::ILogger* const logger = new Logger;
    // What the header's createInferRuntime calls.
    const auto create =
        reinterpret_cast<void* (*)(void*, int)>(library_("createInferRuntime_INTERNAL"));
    if (!runtime_) runtime_.reset(static_cast<trt::IRuntime*>(create(logger, NV_TENSORRT_VERSION)));
    require(runtime_ != nullptr);
    std::error_code error;
    const auto size = std::filesystem::file_size(path, error);
    std::vector<char> plan(error ? 0 : size);
    if (error || !std::ifstream(path, std::ios::binary).read(plan.data(), plan.size()))
      throw DeviceError("the file cannot be read");
    auto& engine = engines_[path];
    engine.reset(runtime_->deserializeCudaEngine(plan.data(), plan.size()));
    require(engine != nullptr);
    return engine->getDeviceMemorySizeV2();
  }

  std::vector<EngineTensor> add_context(const Call& call, Address stream,
                                        const std::string& saved) override {
    trt::ICudaEngine& engine = *engines_.at(call.engine);
    std::unique_ptr<trt::IExecutionContext> context(create_context(engine, saved));
    require(context && context->setOptimizationProfileAsync(
                           call.profile, reinterpret_cast<cudaStream_t>(stream)));
    for (const Binding& input : call.inputs) {
      trt::Dims dims{};
      dims.nbDims = std::min<int>(input.shape.size(), trt::Dims::MAX_DIMS);
      std::copy_n(input.shape.begin(), dims.nbDims, dims.d);
      require(context->setInputShape(input.tensor.c_str(), dims));
    }
    const std::map<trt::DataType, std::optional<DType>> dtypes = {
        {trt::DataType::kFLOAT, DType::fp32},
        {trt::DataType::kHALF, DType::fp16},
        {trt::DataType::kBF16, DType::bf16},
        {trt::DataType::kINT32, DType::int32},
        {trt::DataType::kINT8, DType::int8}};
    std::vector<EngineTensor> tensors;
    for (int index = 0; index < engine.getNbIOTensors(); ++index) {
      const char *name = engine.getIOTensorName(index), *aliased = nullptr;
      const bool is_input = engine.getTensorIOMode(name) == trt::TensorIOMode::kINPUT;
#if defined(SSDC_TENSORRT_IS_RTX) || NV_TENSORRT_MAJOR * 100 + NV_TENSORRT_MINOR >= 1015
      if (!is_input) aliased = engine.getAliasedInputTensor(name);
#endif
      const auto dtype = dtypes.find(engine.getTensorDataType(name));
      const trt::Dims dims = context->getTensorShape(name);
      tensors.push_back({name,
                         is_input,
                         dtype == dtypes.end() ? std::nullopt : dtype->second,
                         engine.getTensorLocation(name) == trt::TensorLocation::kDEVICE,
                         {dims.d, dims.d + std::max(dims.nbDims, 0)},
                         aliased ? aliased : ""});
    }
    contexts_.push_back(std::move(context));
    return tensors;
  }

  void bind(int context, const std::map<std::string, Address>& tensors, Address activations,
            std::size_t activation_bytes) override {
    for (const auto& [name, address] : tensors)
      require(contexts_[context]->setTensorAddress(name.c_str(), reinterpret_cast<void*>(address)));
    contexts_[context]->setDeviceMemoryV2(reinterpret_cast<void*>(activations), activation_bytes);
  }

  void enqueue(int context, Address stream) override {
    require(contexts_[context]->enqueueV3(reinterpret_cast<cudaStream_t>(stream)));
  }

  std::string kernels() override {
#ifdef SSDC_TENSORRT_IS_RTX
    if (const std::unique_ptr<trt::IHostMemory> saved{cache_ ? cache_->serialize() : nullptr})
      return {static_cast<const char*>(saved->data()), saved->size()};
#endif
    return {};
  }

 private:
  trt::IExecutionContext* create_context(trt::ICudaEngine& engine,
                                         [[maybe_unused]] const std::string& saved) {
    constexpr auto kStrategy = trt::ExecutionContextAllocationStrategy::kUSER_MANAGED;
#ifdef SSDC_TENSORRT_IS_RTX
    auto& config = configs_.emplace_back(engine.createRuntimeConfig());
    require(config != nullptr);
    config->setExecutionContextAllocationStrategy(kStrategy);
    // Otherwise it would compile its fast kernels later, when the slow ones are in the CUDA graph.
    config->setDynamicShapesKernelSpecializationStrategy(
        trt::DynamicShapesKernelSpecializationStrategy::kEAGER);
    if (!cache_) {
      cache_.reset(config->createRuntimeCache());
      if (cache_ && !saved.empty())
        cache_->deserialize(saved.data(), saved.size());  // which may refuse it
    }
    if (cache_) config->setRuntimeCache(*cache_);
    return engine.createExecutionContext(config.get());
#else
    return engine.createExecutionContext(kStrategy);
#endif
  }

  // Each must outlive those below it.
  const Library library_;
  std::unique_ptr<trt::IRuntime> runtime_;
  std::map<std::filesystem::path, std::unique_ptr<trt::ICudaEngine>> engines_;
#ifdef SSDC_TENSORRT_IS_RTX
  std::unique_ptr<trt::IRuntimeCache> cache_;
  std::vector<std::unique_ptr<trt::IRuntimeConfig>> configs_;
#endif
  std::vector<std::unique_ptr<trt::IExecutionContext>> contexts_;
};

}  // namespace

std::shared_ptr<TensorRt> adapt_tensorrt(const Library& library) {
  return std::make_shared<TensorRtSdk>(library);
}

}  // namespace ssdc
