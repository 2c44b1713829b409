// ONNX Runtime's CUDA provider, on the backend's own stream and buffers.
#include <utility>

#include "backends/cuda.h"
#include "backends/onnx_runtime.h"

namespace ssdc {
namespace {

class CudaProviderBackend final : public CudaBackend {
 public:
  CudaProviderBackend(const Library& onnx_runtime, Driver driver, int ordinal)
      : CudaBackend(std::move(driver), ordinal) {
    const Scope scope(*this);
    // The CPU computes only shapes here, so one thread is enough.
    auto steps = std::make_shared<OnnxSteps>(onnx_runtime, 1,
                                             [this](const std::string& buffer, std::size_t) {
                                               return reinterpret_cast<void*>(address(buffer));
                                             });
    steps->use_cuda(ordinal, reinterpret_cast<void*>(stream()));
    steps_ = steps.get();
    on_release([steps]() mutable { steps.reset(); });
  }

 private:
  void bind(const std::vector<Call>& calls) override { steps_->prepare(calls); }
  void enqueue(int step) override { steps_->run(step); }
  std::vector<std::string> after_warm_up() override { return std::exchange(steps_->warnings, {}); }

  OnnxSteps* steps_;  // which the base frees, once the stream is idle
};

}  // namespace

std::shared_ptr<CudaBackend> open_cuda_provider(const Library& onnx_runtime, Driver driver,
                                                int ordinal) {
  return std::make_shared<CudaProviderBackend>(onnx_runtime, std::move(driver), ordinal);
}

}  // namespace ssdc
