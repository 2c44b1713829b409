#include "backends/tensorrt_engines.h"

#include <fstream>
#include <utility>

#include "backends/cuda_backend.h"

#ifndef SSDC_TENSORRT_IS_RTX
static_assert(NV_TENSORRT_MAJOR * 100 + NV_TENSORRT_MINOR >= 1003, "ssdc needs TensorRT 10.3");
#endif

namespace ssdc {
namespace {

// TensorRT keeps the first logger that it is given for the whole process, so this one is never
// destroyed, and tells its callers apart by their thread.
class Logger final : public nvinfer1::ILogger {
 public:
  static Logger& instance() {
    static Logger* const logger = new Logger;
    return *logger;
  }

  static std::string& errors() {
    thread_local std::string text;
    return text;
  }

  void log(Severity severity, const char* message) noexcept override {
    constexpr std::size_t kMostKept = 4096;
    if (severity > Severity::kERROR || errors().size() > kMostKept) return;
    errors().append(errors().empty() ? "" : "; ").append(message);
  }
};

std::string library_version() {
#ifdef SSDC_TENSORRT_IS_RTX
  const std::string product = "TensorRT-RTX ";
#else
  const std::string product = "TensorRT ";
#endif
  return product + std::to_string(getInferLibMajorVersion()) + "." +
         std::to_string(getInferLibMinorVersion()) + "." +
         std::to_string(getInferLibPatchVersion());
}

std::string describe_gpu(int device) {
  cudaDeviceProp gpu{};
  check_cuda(cudaGetDeviceProperties(&gpu, device), "describe the GPU");
  return std::string(gpu.name) + " (SM " + std::to_string(gpu.major) + "." +
         std::to_string(gpu.minor) + ")";
}

std::vector<char> read_plan(const std::filesystem::path& path) {
  std::error_code error;
  const auto size = std::filesystem::file_size(path, error);
  std::vector<char> plan(error ? 0 : size);
  std::ifstream file(path, std::ios::binary);
  if (error || !file.read(plan.data(), static_cast<std::streamsize>(plan.size())))
    throw BundleError("cannot read " + path.string());
  return plan;
}

}  // namespace

TensorRtEngines::TensorRtEngines(int device) : device_(device) {
  const DeviceScope scope(device);
  runtime_.reset(nvinfer1::createInferRuntime(Logger::instance()));
  if (!runtime_) throw DeviceError(library_version() + " cannot start: " + take_errors());
}

nvinfer1::ICudaEngine& TensorRtEngines::engine(const Call& call) {
  if (call.engine.empty())
    throw BundleError("the graph " + call.graph + " has no engine yet; " + rebuild_advice(call));
  auto& engine = engines_[call.engine];
  if (engine) return *engine;
  const std::vector<char> plan = read_plan(call.engine);
  take_errors();
  engine.reset(runtime_->deserializeCudaEngine(plan.data(), plan.size()));
  if (!engine)
    throw BundleError(
        library_version() + " on " + describe_gpu(device_) + " cannot load " +
        call.engine.string() + (call.built_by.empty() ? "" : ", built by " + call.built_by) + ": " +
        take_errors() + "; " + rebuild_advice(call) + ", with --force if the file is damaged");
  return *engine;
}

Context TensorRtEngines::create_context(nvinfer1::ICudaEngine& engine) {
  constexpr auto kStrategy = nvinfer1::ExecutionContextAllocationStrategy::kUSER_MANAGED;
#ifdef SSDC_TENSORRT_IS_RTX
  auto& config = configs_.emplace_back(engine.createRuntimeConfig());
  if (!config) return nullptr;
  config->setExecutionContextAllocationStrategy(kStrategy);
  // Otherwise it would compile its fast kernels later, when the slow ones are in the CUDA graph.
  config->setDynamicShapesKernelSpecializationStrategy(
      nvinfer1::DynamicShapesKernelSpecializationStrategy::kEAGER);
  return Context(engine.createExecutionContext(config.get()));
#else
  return Context(engine.createExecutionContext(kStrategy));
#endif
}

std::string TensorRtEngines::take_errors() {
  const std::string errors = std::exchange(Logger::errors(), {});
  return errors.empty() ? "it gave no reason" : errors;
}

std::string rebuild_advice(const Call& call, const std::string& flags) {
  const std::string bundle = call.onnx.parent_path().string();
  const char* quote = bundle.find(' ') == std::string::npos ? "" : "'";
  return "run `ssdc build " + flags + quote + bundle + quote + "` on this machine";
}

}  // namespace ssdc
