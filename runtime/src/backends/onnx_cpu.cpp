// ONNX Runtime on a CPU. Buffers are bound once, so a step copies and allocates none of them.
#include <cstdlib>
#include <cstring>

#include "backends/native.h"
#include "backends/onnx_steps.h"
#include "kernels/dispatch.h"
#include "kernels/onnx/registry.h"

namespace ssdc {
namespace {

class OnnxCpuBackend final : public Backend {
 public:
  explicit OnnxCpuBackend(std::shared_ptr<kernels::ThreadPool> pool)
      : pool_(std::move(pool)), steps_("Cpu", 0, pool_->size()) {
    kernels::chosen_path();  // which throws if SSDC_CPU is wrong
    OrtSessionOptions* options = steps_.session_options();
    const Ort::Status status(
        static_cast<OrtStatus*>(kernels::register_operators(options, OrtGetApiBase())));
    if (!status.IsOK())
      throw DeviceError("ONNX Runtime refuses ssdc's kernels: " + status.GetErrorMessage());
  }

  void allocate(const std::string& buffer, std::size_t size) override {
    constexpr std::size_t kAlignment = 64;
    // With calloc, the rows of a cache take no memory until they are used.
    std::size_t space = size + kAlignment;
    Memory memory(std::calloc(space, 1), std::free);
    void* start = memory.get();
    if (!start)
      throw DeviceError("there is no memory for the " + std::to_string(size) + " bytes of " +
                        buffer + "; build with a shorter `context`");
    auto* data = static_cast<std::byte*>(std::align(kAlignment, size, start, space));
    buffers_.emplace(buffer, Buffer{std::move(memory), data, size});
  }

  int prepare(const std::vector<Call>& calls) override {
    return steps_.prepare(calls, [this](const std::string& buffer) { return address(buffer); });
  }

  void write(const std::string& buffer, std::size_t offset, const void* data,
             std::size_t size) override {
    if (size > 0) std::memcpy(address(buffer) + offset, data, size);
  }

  void read(const std::string& buffer, std::size_t offset, void* data, std::size_t size) override {
    if (size > 0) std::memcpy(data, address(buffer) + offset, size);
  }

  void copy(const std::string& to, std::size_t to_offset, const std::string& from,
            std::size_t from_offset, std::size_t size) override {
    write(to, to_offset, address(from) + from_offset, size);
  }

  void zero(const std::string& buffer) override {
    std::memset(address(buffer), 0, buffers_.at(buffer).size);
  }

  void run(int step) override {
    const kernels::ThreadPool::Turn turn(*pool_);
    steps_.run(step);
  }

 private:
  using Memory = std::unique_ptr<void, void (*)(void*)>;

  struct Buffer {
    Memory memory;
    std::byte* data;
    std::size_t size;
  };

  std::byte* address(const std::string& buffer) const { return buffers_.at(buffer).data; }

  const std::shared_ptr<kernels::ThreadPool> pool_;
  std::map<std::string, Buffer> buffers_;
  OnnxSteps steps_;
};

}  // namespace

std::shared_ptr<Backend> open_onnx_cpu(const Hardware& hardware) {
  return open_onnx_cpu_on(std::make_shared<kernels::ThreadPool>(hardware.threads));
}

std::shared_ptr<Backend> open_onnx_cpu_on(std::shared_ptr<kernels::ThreadPool> pool) {
  return std::make_shared<OnnxCpuBackend>(std::move(pool));
}

}  // namespace ssdc
