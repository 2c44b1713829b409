// TensorRT and TensorRT-RTX. A step is one CUDA graph, over one context for each of its engines.
#include <algorithm>

#include "backends/cuda_backend.h"
#include "backends/native.h"
#include "backends/tensorrt_engines.h"

namespace ssdc {
namespace {

using Graph = CudaOwned<cudaGraph_t, cudaGraphDestroy>;
using Replay = CudaOwned<cudaGraphExec_t, cudaGraphExecDestroy>;

nvinfer1::DataType engine_type(DType dtype) {
  switch (dtype) {
    case DType::fp16:
      return nvinfer1::DataType::kHALF;
    case DType::bf16:
      return nvinfer1::DataType::kBF16;
    case DType::int32:
      return nvinfer1::DataType::kINT32;
    case DType::fp32:
      break;
  }
  return nvinfer1::DataType::kFLOAT;
}

bool has_shape(const nvinfer1::Dims& dims, const std::vector<std::int64_t>& shape) {
  return dims.nbDims >= 0 && std::equal(dims.d, dims.d + dims.nbDims, shape.begin(), shape.end());
}

[[noreturn]] void refuse(const Call& call, const std::string& problem) {
  throw BundleError(call.engine.string() + " does not match the manifest: " + problem + "; " +
                    rebuild_advice(call, "--force "));
}

// The input whose memory the engine means an output to share. TensorRT has had these since 10.15.
std::string_view aliased_input([[maybe_unused]] const nvinfer1::ICudaEngine& engine,
                               [[maybe_unused]] const Binding& output) {
#if defined(SSDC_TENSORRT_IS_RTX) || NV_TENSORRT_MAJOR * 100 + NV_TENSORRT_MINOR >= 1015
  if (const char* input = engine.getAliasedInputTensor(output.tensor.c_str())) return input;
#endif
  return {};
}

void check_output(const Call& call, const nvinfer1::ICudaEngine& engine, const Binding& output) {
  if (engine.getTensorIOMode(output.tensor.c_str()) != nvinfer1::TensorIOMode::kOUTPUT)
    refuse(call, "it has no output " + output.tensor);
  for (const Binding& input : call.inputs)
    if (input.buffer == output.buffer && aliased_input(engine, output) != input.tensor)
      refuse(call, "it does not update " + input.tensor + " in place");
}

class TensorRtBackend final : public CudaBackend {
 public:
  explicit TensorRtBackend(int device) : CudaBackend(device), engines_(device) {}
  ~TensorRtBackend() override { drain(); }

 private:
  struct Step {
    std::vector<Context> contexts;  // a captured graph refers to its contexts' state
    Replay replay;
  };

  int bind_and_warm(const std::vector<Call>& calls) override {
    reserve_activations(calls);
    Step step;
    for (const Call& call : calls) step.contexts.push_back(bind(call));
    try {
      // A context's first run does work that cannot be captured.
      launch(step, calls);
      wait();
      step.replay = capture(step, calls);
    } catch (...) {
      drain();
      throw;
    }
    steps_.push_back(std::move(step));
    return static_cast<int>(steps_.size()) - 1;
  }

  void enqueue(int step) override {
    check_cuda(cudaGraphLaunch(steps_.at(step).replay.get(), stream()), "run a step");
  }

  // Contexts run one after another, so they share a block. Captured graphs hold its address, so
  // a larger engine adds a block, sized for all of its profiles, and replaces none.
  void reserve_activations(const std::vector<Call>& calls) {
    std::int64_t needed = 1;
    for (const Call& call : calls)
      needed = std::max(needed, engines_.engine(call).getDeviceMemorySizeV2());
    if (needed <= activation_bytes_) return;
    activations_.push_back(allocate_on_device(needed, "the activations of " + calls[0].graph));
    activation_bytes_ = needed;
  }

  Context bind(const Call& call) {
    nvinfer1::ICudaEngine& engine = engines_.engine(call);
    if (call.profile >= engine.getNbOptimizationProfiles())
      refuse(call, "it has no profile " + std::to_string(call.profile));
    Context context = engines_.create_context(engine);
    if (!context || !context->setOptimizationProfileAsync(call.profile, stream()))
      throw DeviceError("TensorRT cannot make a context for " + call.graph + ": " +
                        TensorRtEngines::take_errors());

    // Inputs come first, because the outputs' shapes follow from theirs.
    for (const auto mode : {nvinfer1::TensorIOMode::kINPUT, nvinfer1::TensorIOMode::kOUTPUT})
      for (int index = 0; index < engine.getNbIOTensors(); ++index)
        if (const char* name = engine.getIOTensorName(index); engine.getTensorIOMode(name) == mode)
          bind_tensor(call, *context, name, mode == nvinfer1::TensorIOMode::kINPUT);
    for (const Binding& output : call.outputs) check_output(call, engine, output);
    context->setDeviceMemoryV2(activations_.back().get(), activation_bytes_);
    return context;
  }

  // TensorRT trusts an address, so a wrong type or shape would run past the buffer's end.
  void bind_tensor(const Call& call, nvinfer1::IExecutionContext& context, const std::string& name,
                   bool is_input) {
    const std::vector<Binding>& bindings = is_input ? call.inputs : call.outputs;
    const auto binding = std::find_if(bindings.begin(), bindings.end(),
                                      [&](const Binding& each) { return each.tensor == name; });
    if (binding == bindings.end()) refuse(call, name + " has no buffer");
    const nvinfer1::ICudaEngine& engine = context.getEngine();
    if (engine.getTensorDataType(name.c_str()) != engine_type(binding->dtype))
      refuse(call, name + " has another type");
    if (engine.getTensorLocation(name.c_str()) != nvinfer1::TensorLocation::kDEVICE)
      refuse(call, name + " is read on the host");

    if (is_input && binding->shape.size() <= nvinfer1::Dims::MAX_DIMS) {
      nvinfer1::Dims dims{};
      dims.nbDims = static_cast<int>(binding->shape.size());
      std::copy(binding->shape.begin(), binding->shape.end(), dims.d);
      if (!context.setInputShape(name.c_str(), dims)) refuse(call, TensorRtEngines::take_errors());
    }
    if (!has_shape(context.getTensorShape(name.c_str()), binding->shape))
      refuse(call, name + " has another shape");
    if (!context.setTensorAddress(name.c_str(), address(binding->buffer)))
      refuse(call, TensorRtEngines::take_errors());
  }

  void launch(const Step& step, const std::vector<Call>& calls) {
    for (std::size_t index = 0; index < calls.size(); ++index)
      if (!step.contexts[index]->enqueueV3(stream()))
        throw DeviceError("TensorRT cannot run " + calls[index].graph + ": " +
                          TensorRtEngines::take_errors());
  }

  Replay capture(const Step& step, const std::vector<Call>& calls) {
    // In this mode the application's other threads may go on calling CUDA.
    check_cuda(cudaStreamBeginCapture(stream(), cudaStreamCaptureModeThreadLocal),
               "begin a capture");
    std::exception_ptr failure;
    try {
      launch(step, calls);
    } catch (...) {
      failure = std::current_exception();  // the capture has to end first
    }
    cudaGraph_t captured = nullptr;
    const cudaError_t status = cudaStreamEndCapture(stream(), &captured);
    const Graph graph(captured);
    if (failure) std::rethrow_exception(failure);
    check_cuda(status, "capture a step");

    cudaGraphExec_t instance = nullptr;
    check_cuda(cudaGraphInstantiateWithFlags(&instance, graph.get(), 0), "instantiate a step");
    Replay replay(instance);
    check_cuda(cudaGraphUpload(instance, stream()), "upload a step");  // or its first run would
    return replay;
  }

  TensorRtEngines engines_;
  std::vector<DeviceMemory> activations_;
  std::int64_t activation_bytes_ = 0;  // of the last block
  std::vector<Step> steps_;
};

}  // namespace

std::shared_ptr<Backend> open_tensorrt(const Hardware& hardware) {
  return std::make_shared<TensorRtBackend>(hardware.device.value_or(0));
}

}  // namespace ssdc
