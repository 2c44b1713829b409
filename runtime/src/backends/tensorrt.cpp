// After its first run a step is one CUDA graph, over one context for each of its engines.
#include "backends/tensorrt.h"

#include <algorithm>
#include <set>
#include <utility>

namespace ssdc {
namespace {

[[noreturn]] void refuse_engine(const Call& call, const std::string& problem) {
  throw BundleError(call.engine.string() + " does not match the manifest: " + problem + "; " +
                    rebuild_advice(call.onnx.parent_path(), "--force "));
}

// TensorRT trusts an address, so a wrong type or shape would run past the buffer's end.
const Binding& binding_for(const Call& call, const EngineTensor& tensor) {
  const std::vector<Binding>& bindings = tensor.is_input ? call.inputs : call.outputs;
  const auto binding = std::find_if(bindings.begin(), bindings.end(), [&](const Binding& each) {
    return each.tensor == tensor.name;
  });
  if (binding == bindings.end()) refuse_engine(call, tensor.name + " has no buffer");
  if (tensor.dtype != binding->dtype) refuse_engine(call, tensor.name + " has another type");
  if (tensor.shape != binding->shape) refuse_engine(call, tensor.name + " has another shape");
  if (!tensor.is_on_device) refuse_engine(call, tensor.name + " is read on the host");
  // Of the inputs that share an output's buffer, one is updated. Any other is a view of it.
  std::set<std::string> sharing;
  for (const Binding& input : call.inputs)
    if (!tensor.is_input && input.buffer == binding->buffer) sharing.insert(input.tensor);
  if (!sharing.empty() && !sharing.count(tensor.aliased_input))
    refuse_engine(call, "it does not update " + *sharing.begin() + " in place");
  return *binding;
}

class TensorRtBackend final : public CudaBackend {
 public:
  TensorRtBackend(std::shared_ptr<TensorRt> tensorrt, Driver driver, int ordinal)
      : CudaBackend(std::move(driver), ordinal), tensorrt_(*tensorrt) {
    on_release([tensorrt]() mutable { tensorrt.reset(); });
  }

 private:
  // A captured graph refers to its contexts' state, so each belongs to one step.
  struct Context {
    int number;
    std::string graph;
    std::map<std::string, Address> tensors;
  };

  struct Step {
    std::vector<Context> contexts;
    bool has_run = false;
    Handle graph = 0;
  };

  void bind(const std::vector<Call>& calls) override {
    Step step;
    for (const Call& call : calls) {
      const std::vector<EngineTensor> tensors = add_context(call);
      Context& context = step.contexts.emplace_back(Context{contexts_++, call.graph, {}});
      for (const EngineTensor& tensor : tensors)
        context.tensors[tensor.name] = address(binding_for(call, tensor).buffer);
      for (const Binding& output : call.outputs)
        if (!context.tensors.count(output.tensor))
          refuse_engine(call, "it has no output " + output.tensor);
    }
    steps_.push_back(std::move(step));
  }

  std::vector<EngineTensor> add_context(const Call& call) {
    const std::string advice = rebuild_advice(call.onnx.parent_path());
    if (call.engine.empty())
      throw BundleError("the graph " + call.graph + " has no engine yet; " + advice);
    try {
      if (!engines_.count(call.engine)) engines_[call.engine] = tensorrt_.load(call.engine);
      return tensorrt_.add_context(call, stream(), saved_kernels_);
    } catch (const DeviceError& error) {
      throw BundleError("TensorRT " + tensorrt_.version() + " on " + gpu.describe() +
                        " cannot load " + call.engine.string() +
                        (call.built_by.empty() ? "" : ", built by " + call.built_by) + ": " +
                        error.what() + "; unless the GPU is out of memory, " + advice +
                        ", with --force if the file is damaged");
    }
  }

  void enqueue(int number) override {
    Step& step = steps_.at(number);
    if (step.graph) return launch(step.graph);
    if (step.has_run) return enqueue_contexts(step);

    // Contexts run one after another, so they share a block. Graphs hold its address for good.
    std::size_t needed = 1;
    for (const auto& engine : engines_) needed = std::max(needed, engine.second);
    if (needed > activation_bytes_) activations_ = reserve(needed), activation_bytes_ = needed;
    for (const Context& context : step.contexts)
      tensorrt_.bind(context.number, context.tensors, activations_, activation_bytes_);
    enqueue_contexts(step);  // a context's first run does work that cannot be captured
    step.has_run = true;
    try {
      step.graph = capture([&] { enqueue_contexts(step); });
    } catch (const DeviceError& error) {
      warnings_.push_back(step.contexts.front().graph +
                          " will run without a CUDA graph: " + error.what());
    }
  }

  void enqueue_contexts(const Step& step) {
    for (const Context& context : step.contexts) {
      try {
        tensorrt_.enqueue(context.number, stream());
      } catch (const DeviceError& error) {
        throw DeviceError("TensorRT cannot run " + context.graph + ": " + error.what());
      }
    }
  }

  std::vector<std::string> after_warm_up() override {
    const std::string kernels = tensorrt_.kernels();
    if (kernels != std::exchange(saved_kernels_, {}) && !kernels.empty())
      kernel_file_.write(kernels);
    return std::exchange(warnings_, {});
  }

  TensorRt& tensorrt_;  // which the base frees, once the stream is idle
  const KernelCacheFile kernel_file_{"kernels", tensorrt_.version(), gpu.name};
  std::string saved_kernels_ = kernel_file_.read();
  std::map<std::filesystem::path, std::size_t> engines_;  // with the bytes of their activations
  Address activations_ = 0;
  std::size_t activation_bytes_ = 0;
  int contexts_ = 0;
  std::vector<Step> steps_;
  std::vector<std::string> warnings_;
};

}  // namespace

std::shared_ptr<CudaBackend> open_tensorrt(std::shared_ptr<TensorRt> tensorrt, Driver driver,
                                           int ordinal) {
  return std::make_shared<TensorRtBackend>(std::move(tensorrt), std::move(driver), ordinal);
}

std::string rebuild_advice(const std::filesystem::path& bundle, const std::string& flags) {
  std::string word;  // as a shell must be given it
  for (const char letter : bundle.string())
    word += letter == '\'' ? "'\\''" : std::string(1, letter);
  const bool is_plain = word.find_first_of(" \t\n'\"\\$`!&|;<>()[]{}*?#~") == std::string::npos;
  return "run `ssdc build " + flags + (is_plain ? word : "'" + word + "'") +
         "` on this machine, or the same with `ssdc-runtime`";
}

}  // namespace ssdc
