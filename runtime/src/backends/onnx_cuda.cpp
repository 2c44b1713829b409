// ONNX Runtime's CUDA provider, on the backend's own stream and buffers.
#include <algorithm>

#include "backends/cuda_backend.h"
#include "backends/native.h"
#include "backends/onnx_steps.h"

namespace ssdc {
namespace {

class OnnxCudaBackend final : public CudaBackend {
 public:
  // The CPU computes only shapes here, so one thread is enough.
  explicit OnnxCudaBackend(const Hardware& hardware)
      : CudaBackend(hardware.device.value_or(0)),
        steps_("Cuda", device(), std::max(hardware.threads, 1)) {
    try {
      add_provider();
    } catch (const Ort::Exception& error) {
      throw DeviceError(
          "ONNX Runtime " + Ort::GetVersionString() +
          " cannot start its CUDA provider; link a build of it that has one: " + error.what());
    }
    // Only `read` has to wait.
    steps_.run_options().AddConfigEntry("disable_synchronize_execution_providers", "1");
  }

  ~OnnxCudaBackend() override { drain(); }

 private:
  void add_provider() {
    const OrtApi& api = Ort::GetApi();
    OrtCUDAProviderOptionsV2* options = nullptr;
    Ort::ThrowOnError(api.CreateCUDAProviderOptions(&options));
    const std::unique_ptr<OrtCUDAProviderOptionsV2, decltype(api.ReleaseCUDAProviderOptions)> owner(
        options, api.ReleaseCUDAProviderOptions);
    const std::string device_id = std::to_string(device());
    // TF32 would round an fp32 bundle's products to 10 bits. Each graph has an arena, so none
    // may take more than it needs.
    const char* keys[] = {"device_id", "use_tf32", "arena_extend_strategy"};
    const char* values[] = {device_id.c_str(), "0", "kSameAsRequested"};
    Ort::ThrowOnError(api.UpdateCUDAProviderOptions(options, keys, values, std::size(keys)));
    Ort::ThrowOnError(
        api.UpdateCUDAProviderOptionsWithValue(options, "user_compute_stream", stream()));
    steps_.session_options().AppendExecutionProvider_CUDA_V2(*options);
  }

  int bind_and_warm(const std::vector<Call>& calls) override {
    const int step =
        steps_.prepare(calls, [this](const std::string& buffer) { return address(buffer); });
    // The first run at a shape plans its activations, and the second allocates them as planned.
    steps_.run(step);
    steps_.run(step);
    return step;
  }

  void enqueue(int step) override { steps_.run(step); }

  OnnxSteps steps_;
};

}  // namespace

std::shared_ptr<Backend> open_onnx_cuda(const Hardware& hardware) {
  return std::make_shared<OnnxCudaBackend>(hardware);
}

}  // namespace ssdc
