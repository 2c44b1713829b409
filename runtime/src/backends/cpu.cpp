// Buffers are bound once, so a step copies and allocates none of them.
#include "backends/cpu.h"

#include <sched.h>

#include <cstdlib>
#include <cstring>
#include <mutex>

#include "backends/onnx_runtime.h"
#include "kernels/path.h"

namespace ssdc {
namespace {

// Keeps the calling thread on some cores, if any are given.
class Pinning {
 public:
  explicit Pinning(const std::vector<int>& cores) {
    if (!cores.empty()) before_ = allowed_cores();
    move_to(cores);
  }
  ~Pinning() { move_to(before_); }

 private:
  static void move_to([[maybe_unused]] const std::vector<int>& cores) {
#ifdef __linux__
    if (cores.empty()) return;
    cpu_set_t set;
    CPU_ZERO(&set);
    for (const int core : cores) CPU_SET(core, &set);
    sched_setaffinity(0, sizeof(set), &set);  // if they have been taken away, it runs where it may
#endif
  }

  std::vector<int> before_;
};

class CpuBackend final : public Backend {
 public:
  CpuBackend(const Library& onnx_runtime, std::shared_ptr<kernels::ThreadPool> pool,
             std::vector<int> cores)
      : pool_(std::move(pool)),
        cores_(std::move(cores)),
        steps_(onnx_runtime, pool_->size(), [this](const std::string& name, std::size_t size) {
          return address(name, 0, size);
        }) {
    kernels::chosen_path();  // which throws if SSDC_CPU is wrong
    steps_.use_cpu();
  }

  void allocate(const std::string& buffer, std::size_t size) override {
    constexpr std::size_t kAlignment = 64;
    // With calloc, the rows of a cache take no memory until they are used.
    std::size_t space = size + kAlignment;
    void* start = memory_.emplace_back(std::calloc(space, 1), std::free).get();
    if (!start)
      throw DeviceFullError("there is no memory for the " + std::to_string(size) + " bytes of " +
                            buffer + "; build with a shorter `context`");
    auto* data = static_cast<std::byte*>(std::align(kAlignment, size, start, space));
    buffers_[buffer] = {data, size};
  }

  int prepare(const std::vector<Call>& calls) override {
    const Pinning pinning(cores_);
    return steps_.prepare(calls);
  }

  void write(const std::string& buffer, std::size_t offset, const void* data,
             std::size_t size) override {
    if (size > 0) std::memcpy(address(buffer, offset, size), data, size);
  }

  void read(const std::string& buffer, std::size_t offset, void* data, std::size_t size) override {
    if (size > 0) std::memcpy(data, address(buffer, offset, size), size);
  }

  void copy(const std::string& to, std::size_t to_offset, const std::string& from,
            std::size_t from_offset, std::size_t size) override {
    write(to, to_offset, address(from, from_offset, size), size);
  }

  void zero(const std::string& buffer) override {
    std::memset(address(buffer, 0, 0), 0, buffers_.at(buffer).size);
  }

  void run(int step) override {
    const Pinning pinning(cores_);
    const std::lock_guard turn(*pool_);
    steps_.run(step);
  }

 private:
  struct Buffer {
    std::byte* data;
    std::size_t size;
  };

  std::byte* address(const std::string& name, std::size_t offset, std::size_t size) const {
    const Buffer& buffer = buffers_.at(name);
    if (size > buffer.size || offset > buffer.size - size)
      throw std::out_of_range(name + " is too small");
    return buffer.data + offset;
  }

  const std::shared_ptr<kernels::ThreadPool> pool_;
  const std::vector<int> cores_;
  std::vector<std::unique_ptr<void, void (*)(void*)>> memory_;
  std::map<std::string, Buffer> buffers_;
  OnnxSteps steps_;
};

}  // namespace

std::shared_ptr<Backend> open_cpu(const Library& onnx_runtime,
                                  std::shared_ptr<kernels::ThreadPool> pool,
                                  std::vector<int> cores) {
  return std::make_shared<CpuBackend>(onnx_runtime, std::move(pool), std::move(cores));
}

std::shared_ptr<kernels::ThreadPool> pool_for(const std::vector<int>& cores, int threads) {
  const int count = static_cast<int>(cores.size());
  return std::make_shared<kernels::ThreadPool>(
      count > 0 && (threads == 0 || threads > count) ? count : threads);
}

std::vector<int> allowed_cores() {
#ifdef __linux__
  cpu_set_t set;
  if (sched_getaffinity(0, sizeof(set), &set) == 0) {
    std::vector<int> cores;
    for (int core = 0; core < CPU_SETSIZE; ++core)
      if (CPU_ISSET(core, &set)) cores.push_back(core);
    return cores;
  }
#endif
  throw std::invalid_argument("draft_device names cores, which this system cannot assign; use cpu");
}

}  // namespace ssdc
