// Loading TensorRT's engines, and saying why it refused something.
#pragma once

#include <NvInferRuntime.h>

#include <map>

#include "ssdc/backend.h"

namespace ssdc {

using Context = std::unique_ptr<nvinfer1::IExecutionContext>;

// It must outlive its contexts.
class TensorRtEngines {
 public:
  explicit TensorRtEngines(int device);

  // Loads the call's engine if it is new. Throws BundleError.
  nvinfer1::ICudaEngine& engine(const Call& call);

  // A context with no activation memory of its own, or null if TensorRT refuses.
  Context create_context(nvinfer1::ICudaEngine& engine);

  // The errors that TensorRT has reported on this thread since this was last called.
  static std::string take_errors();

 private:
  const int device_;
  std::unique_ptr<nvinfer1::IRuntime> runtime_;
  std::map<std::filesystem::path, std::unique_ptr<nvinfer1::ICudaEngine>> engines_;
#ifdef SSDC_TENSORRT_IS_RTX
  std::vector<std::unique_ptr<nvinfer1::IRuntimeConfig>> configs_;
#endif
};

// How to mend an engine that is missing or unfit.
std::string rebuild_advice(const Call& call, const std::string& flags = "");

}  // namespace ssdc
