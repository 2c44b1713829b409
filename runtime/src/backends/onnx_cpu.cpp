// ONNX Runtime on a CPU. Buffers are bound once, so a step copies and allocates none of them.
#include <cstdlib>
#include <cstring>

#ifdef __linux__
#include <sched.h>
#include <unistd.h>
#endif

#include "backends/native.h"
#include "backends/onnx_steps.h"

namespace ssdc {
namespace {

// 0 lets ONNX Runtime take every physical core, which is too many for a confined process.
int default_threads() {
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) == 0 &&
      CPU_COUNT(&allowed) < sysconf(_SC_NPROCESSORS_ONLN))
    return CPU_COUNT(&allowed);
#endif
  return 0;
}

class OnnxCpuBackend final : public Backend {
 public:
  explicit OnnxCpuBackend(int threads) : steps_("Cpu", 0, threads ? threads : default_threads()) {}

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

  void run(int step) override { steps_.run(step); }

 private:
  using Memory = std::unique_ptr<void, void (*)(void*)>;

  struct Buffer {
    Memory memory;
    std::byte* data;
    std::size_t size;
  };

  std::byte* address(const std::string& buffer) const { return buffers_.at(buffer).data; }

  std::map<std::string, Buffer> buffers_;
  OnnxSteps steps_;
};

}  // namespace

std::shared_ptr<Backend> open_onnx_cpu(const Hardware& hardware) {
  return std::make_shared<OnnxCpuBackend>(hardware.threads);
}

}  // namespace ssdc
