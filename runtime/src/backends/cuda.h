// What every backend on a GPU does alike: buffers, and work in order on one stream.
#pragma once

#include "backends/cuda_driver.h"
#include "backends/packed_buffers.h"

namespace ssdc {

using Driver = std::shared_ptr<const CudaDriver>;

// libcuda.so.1. Throws DeviceError.
Driver open_cuda_driver();
// Throws DeviceError unless the GPU can compute in that precision.
void check_precision(const std::string& precision, const Gpu& gpu);

// By itself it has no steps, and is a place for the compiler or a Python subclass to work on a GPU.
class CudaBackend : public Backend {
 public:
  using Address = CudaDriver::Address;
  using Handle = CudaDriver::Handle;

  CudaBackend(Driver driver, int ordinal);
  ~CudaBackend() override { release(); }

  void allocate(const std::string& buffer, std::size_t size) final;
  int prepare(const std::vector<Call>& calls) final;
  std::vector<std::string> finish_loading() final;
  void write(const std::string& buffer, std::size_t offset, const void* data,
             std::size_t size) final;
  void read(const std::string& buffer, std::size_t offset, void* data, std::size_t size) final;
  void copy(const std::string& to, std::size_t to_offset, const std::string& from,
            std::size_t from_offset, std::size_t size) final;
  void zero(const std::string& buffer) final;
  void run(int step) final;

  // Any thread may call a backend, and must be left on the GPU that it was using.
  void push_context();
  void pop_context();

  Handle stream() { return stream_; }
  Address address(const std::string& buffer);
  // New memory, which lasts as long as the backend.
  Address reserve(std::size_t size);
  // A CUDA graph of the work that `work` queues. That work is not executed.
  Handle capture(const std::function<void()>& work);
  void launch(Handle graph) { driver_->graph_launch(graph, stream_); }
  // `action` runs once the stream is idle, before whatever was made earlier is freed.
  void on_release(std::function<void()> action) { owned_.push_back(std::move(action)); }

  const Gpu gpu;

 protected:
  struct Scope {
    explicit Scope(CudaBackend& owner) : backend(owner) { backend.push_context(); }
    ~Scope() { backend.pop_context(); }
    CudaBackend& backend;
  };

  // These are called with the context current. A step's first two runs may allocate and compile.
  virtual void bind(const std::vector<Call>&) {
    throw std::logic_error("this backend has no steps");
  }
  virtual void enqueue(int /*step*/) {}
  // After those runs. Returns warnings.
  virtual std::vector<std::string> after_warm_up() { return {}; }

 private:
  // A small one gets its address when it is first used.
  struct Buffer {
    std::size_t size;
    Address address = 0;
    PackedBuffers* pack = nullptr;

    std::size_t start() const { return address - pack->address; }
  };

  Buffer& find(const std::string& name, std::size_t offset = 0, std::size_t size = 0);
  void pack(const std::vector<Call>& calls, std::vector<Binding> Call::* ports,
            PackedBuffers& pack);
  bool is_on_host(const Buffer& buffer) const {
    return buffer.pack == &inputs_ && inputs_.owns(buffer.start());
  }
  // Before the GPU reads any buffer, and changes the start of this one if it is given.
  void flush(const Buffer* changed = nullptr, std::size_t size = PackedBuffers::kForGood);
  void upload(Address to, const void* data, std::size_t size);
  void download(void* data, Address from, std::size_t size);
  void wait();
  void release() noexcept;

  const Driver driver_;
  const int process_;
  int device_ = 0;
  Handle context_ = 0, stream_ = 0;
  std::vector<std::function<void()>> owned_;
  std::map<std::string, Buffer> buffers_;
  // A step's small inputs go up in one transfer, and its small outputs come down in one.
  PackedBuffers inputs_{64 << 10}, outputs_{8 << 10};
  bool has_outputs_ = false;  // whether the host's copy of those is up to date
  // Pinned memory, through which `write` returns without waiting. It is free after a `wait`.
  void* staging_ = nullptr;
  std::size_t staged_ = 0;
  int steps_ = 0;
  bool all_zero_ = true;  // until the first `write` or `run`
};

// ONNX Runtime's CUDA provider.
std::shared_ptr<CudaBackend> open_cuda_provider(const Library& onnx_runtime, Driver driver,
                                                int ordinal);

}  // namespace ssdc
