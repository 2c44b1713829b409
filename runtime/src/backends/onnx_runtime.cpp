#include "backends/onnx_runtime.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>

#include "bundle/manifest.h"
#include "kernels/onnx/operators.h"

namespace ssdc {
namespace {

std::atomic<int> threads_inside{0};
std::atomic<bool> is_closed{false};

struct Inside {
  Inside() {
    [[maybe_unused]] static const int once =
        pthread_atfork(nullptr, nullptr, [] { threads_inside = 0; });
    ++threads_inside;
    if (!is_closed) return;
    --threads_inside;
    while (true) pause();
  }
  ~Inside() { --threads_inside; }
};

// In the order of `DType`.
constexpr ort::Type kOnnxTypes[] = {ort::fp32, ort::fp16, ort::bf16, ort::int32, ort::int8};

}  // namespace

void close_onnx_runtime() {
  is_closed = true;
  while (threads_inside > 0) usleep(1000);
}

template <class Entry, class... Arguments>
void OnnxSteps::call(Entry entry, Arguments... arguments) const {
  const Inside inside;
  ort::check(table_, entry(table_, arguments...));
}

template <class Create, class Release, class... Arguments>
OnnxSteps::Handle OnnxSteps::make(Create create, Release release, Arguments... arguments) const {
  void* made = nullptr;
  call(create, arguments..., &made);
  // The child of a fork lacks a session's threads, and would wait for them for ever.
  return Handle(made, [release, table = table_, process = getpid()](void* handle) {
    if (process == getpid()) release(table, handle);
  });
}

OnnxSteps::OnnxSteps(const Library& library, int threads, Locate locate)
    : base_(reinterpret_cast<const ort::Base* (*)()>(library("OrtGetApiBase"))()),
      version_(std::string("ONNX Runtime ") + base_->version()),
      table_(base_->table(ort::kBackendVersion)),
      threads_(threads),
      locate_(std::move(locate)) {
  if (!table_) throw DeviceError(version_ + " is too old for ssdc");
  environment_ = make(ort::CreateEnv, ort::ReleaseEnv, ort::kLogErrors, "ssdc");
  session_options_ = make(ort::CreateSessionOptions, ort::ReleaseSessionOptions);
  run_options_ = make(ort::CreateRunOptions, ort::ReleaseRunOptions);
  call(ort::DisableTelemetryEvents, environment_.get());
  // Errors reach the caller as exceptions, so they need no printing.
  call(ort::SetSessionLogSeverityLevel, session_options_.get(), ort::kLogFatal);
  call(ort::RunOptionsSetRunLogSeverityLevel, run_options_.get(), ort::kLogFatal);
  // ONNX Runtime's threads are a graph's own, and must not go on spinning while the next graph
  // needs the cores.
  call(ort::AddSessionConfigEntry, session_options_.get(), "session.force_spinning_stop", "1");
}

void OnnxSteps::use_cpu() {
  memory_ = make(ort::CreateMemoryInfo, ort::ReleaseMemoryInfo, "Cpu", 0, 0, 0);
  ort::check(table_,
             static_cast<ort::Status*>(kernels::register_operators(session_options_.get(), base_)));
  // A GPU's int4 graphs are checked here, and by default their activations would be rounded.
  call(ort::AddSessionConfigEntry, session_options_.get(), "session.qdq_matmulnbits_accuracy_level",
       "1");
  // And one side of their products with an int8 cache would become unsigned, which AVX2 saturates.
  call(ort::AddSessionConfigEntry, session_options_.get(), "session.qdqisint8allowed", "1");
}

void OnnxSteps::use_cuda(int device, void* stream) try {
  const Handle options = make(ort::CreateCUDAProviderOptions, ort::ReleaseCUDAProviderOptions);
  const std::string device_id = std::to_string(device);
  // TF32 would round an fp32 bundle's products to 10 bits. Each graph has an arena, so none may
  // take more than it needs.
  const char* keys[] = {"device_id", "use_tf32", "arena_extend_strategy"};
  const char* values[] = {device_id.c_str(), "0", "kSameAsRequested"};
  call(ort::UpdateCUDAProviderOptions, options.get(), keys, values, std::size(keys));
  call(ort::UpdateCUDAProviderOptionsWithValue, options.get(), "user_compute_stream", stream);
  call(ort::SessionOptionsAppendExecutionProvider_CUDA_V2, session_options_.get(), options.get());
  memory_ = make(ort::CreateMemoryInfo, ort::ReleaseMemoryInfo, "Cuda", 0, device, 0);
  // Only a backend's `read` has to wait.
  call(ort::AddRunConfigEntry, run_options_.get(), "disable_synchronize_execution_providers", "1");
  call(ort::AddSessionConfigEntry, session_options_.get(),
       "session.record_ep_graph_assignment_info", "1");
  // Without it, MatMulNBits dequantises a whole weight for each pass of several tokens.
  call(ort::AddSessionConfigEntry, session_options_.get(), "ep.cuda.fpa_intb_gemm", "1");
  names_cpu_operators_ = base_->table(ort::kAssignmentsVersion) != nullptr;
} catch (const ort::Error& error) {
  throw DeviceError(version_ +
                    " cannot start its CUDA provider; check that this build has one, and "
                    "that its CUDA and cuDNN are installed: " +
                    error.what());
}

int OnnxSteps::prepare(const std::vector<Call>& calls) {
  std::vector<BoundCall> step;
  for (const Call& each : calls) {
    try {
      step.push_back({each.graph, load(each), bind(each.inputs), bind(each.outputs)});
    } catch (const ort::Error& error) {
      throw BundleError(version_ + " cannot load " + each.onnx.string() + ": " + error.what() +
                        (error.code == ort::kNotImplemented ? "; use a newer ONNX Runtime" : ""));
    }
  }
  steps_.push_back(std::move(step));
  return static_cast<int>(steps_.size()) - 1;
}

void OnnxSteps::run(int step) {
  for (auto& [graph, session, inputs, outputs] : steps_.at(step)) {
    try {
      call(ort::Run, session, run_options_.get(), inputs.names.data(), inputs.values.data(),
           inputs.names.size(), outputs.names.data(), outputs.names.size(), outputs.values.data());
    } catch (const ort::Error& error) {
      throw DeviceError(version_ + " cannot run " + graph + ": " + error.what());
    }
  }
}

void* OnnxSteps::load(const Call& graph) {
  Handle& session = sessions_[graph.onnx];
  if (session) return session.get();
  // Our kernels bring their threads. Graphs that only move or mask rows need none of their own.
  const bool is_light = graph.graph.rfind(names::COMPACT.format(""), 0) == 0 ||
                        graph.graph == names::MASK.format(names::VERIFY) ||
                        graph.graph == names::MASK.format(names::PROPOSE);
  const bool is_stock = !graph.own_kernels && !is_light;
  const Handle options =
      make(ort::CloneSessionOptions, ort::ReleaseSessionOptions, session_options_.get());
  call(ort::SetIntraOpNumThreads, options.get(), is_stock ? threads_ : 1);
  const auto weights = std::filesystem::path(graph.onnx).replace_extension(".data");
  if (is_regular_file(weights) && (is_symlink(weights) || is_symlink(graph.onnx)))
    lend(weights, options.get());
  session = make(ort::CreateSession, ort::ReleaseSession, environment_.get(), graph.onnx.c_str(),
                 options.get());
  if (names_cpu_operators_) warn_of_cpu_operators(graph, session.get());
  return session.get();
}

// ONNX Runtime refuses to follow a link out of a model's folder, so we map such a file for it.
void OnnxSteps::lend(const std::filesystem::path& weights, void* options) {
  std::size_t size = file_size(weights);
  const int file = open(weights.c_str(), O_RDONLY | O_CLOEXEC);
  void* data = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file, 0);
  close(file);
  if (data == MAP_FAILED) throw BundleError("cannot read " + weights.string());
  mapped_.emplace_back(data, [size](void* start) { munmap(start, size); });
  const std::string filename = weights.filename().string();
  const char* name = filename.c_str();
  call(ort::AddExternalInitializersFromFilesInMemory, options, &name, &data, &size, 1);
  // A version that does not know this key copies the weights.
  call(ort::AddSessionConfigEntry, options,
       "session.use_external_initializer_file_buffers_directly", "1");
}

void OnnxSteps::warn_of_cpu_operators(const Call& graph, void* session) {
  std::set<std::string> seen = {"Shape", "Slice"};  // which it keeps on the CPU on purpose
  std::string slow;
  void **parts = nullptr, **nodes = nullptr;
  std::size_t part_count = 0, node_count = 0;
  const char* name = nullptr;
  call(ort::Session_GetEpGraphAssignmentInfo, session, &parts, &part_count);
  for (std::size_t part = 0; part < part_count; ++part) {
    call(ort::EpAssignedSubgraph_GetEpName, parts[part], &name);
    if (name == std::string("CUDAExecutionProvider")) continue;
    call(ort::EpAssignedSubgraph_GetNodes, parts[part], &nodes, &node_count);
    for (std::size_t node = 0; node < node_count; ++node) {
      call(ort::EpAssignedNode_GetOperatorType, nodes[node], &name);
      if (seen.insert(name).second) slow.append(slow.empty() ? "" : ", ").append(name);
    }
  }
  if (!slow.empty()) warnings.push_back(graph.graph + ": " + slow + " will run on the CPU");
}

OnnxSteps::Ports OnnxSteps::bind(const std::vector<Binding>& bindings) {
  Ports ports;
  for (const auto& [tensor, buffer, dtype, shape] : bindings) {
    const std::size_t size = tensor_size(dtype, shape);
    values_.push_back(make(ort::CreateTensorWithDataAsOrtValue, ort::ReleaseValue, memory_.get(),
                           locate_(buffer, size), size, shape.data(), shape.size(),
                           kOnnxTypes[static_cast<int>(dtype)]));
    ports.names.push_back(names_.insert(tensor).first->c_str());
    ports.values.push_back(values_.back().get());
  }
  return ports;
}

}  // namespace ssdc
