// What every backend on a GPU does alike: buffers, and copies in order on one stream.
#pragma once

#include <cuda_runtime_api.h>

#include <map>
#include <string_view>

#include "ssdc/backend.h"

namespace ssdc {

// Throws DeviceError, as "CUDA cannot <action>: <reason>".
void check_cuda(cudaError_t status, std::string_view action);

template <auto destroy>
struct CudaDeleter {
  template <class Handle>
  void operator()(Handle handle) const {
    destroy(handle);
  }
};

template <class Handle, auto destroy>
using CudaOwned = std::unique_ptr<std::remove_pointer_t<Handle>, CudaDeleter<destroy>>;
using DeviceMemory = CudaOwned<void*, cudaFree>;

DeviceMemory allocate_on_device(std::size_t size, const std::string& purpose);

// CUDA's current device belongs to the calling thread, so it is put back afterwards.
class DeviceScope {
 public:
  explicit DeviceScope(int device);
  DeviceScope(const DeviceScope&) = delete;
  ~DeviceScope();

 private:
  int previous_ = 0;
  int device_;
};

class CudaBackend : public Backend {
 public:
  void allocate(const std::string& buffer, std::size_t size) final;
  int prepare(const std::vector<Call>& calls) final;
  void write(const std::string& buffer, std::size_t offset, const void* data,
             std::size_t size) final;
  void read(const std::string& buffer, std::size_t offset, void* data, std::size_t size) final;
  void copy(const std::string& to, std::size_t to_offset, const std::string& from,
            std::size_t from_offset, std::size_t size) final;
  void zero(const std::string& buffer) final;
  void run(int step) final;

 protected:
  explicit CudaBackend(int device);  // throws DeviceError if there is no such GPU

  // Binds a step and runs it once, so that later runs allocate nothing. What that run writes is
  // undone. Both are called with the device current.
  virtual int bind_and_warm(const std::vector<Call>& calls) = 0;
  virtual void enqueue(int step) = 0;

  int device() const { return device_; }
  cudaStream_t stream() const { return stream_.get(); }
  std::byte* address(const std::string& buffer) const;
  void wait();
  // For a subclass's destructor, since work in the stream may still use its members.
  void drain() noexcept { cudaStreamSynchronize(stream()); }

 private:
  struct Buffer {
    DeviceMemory memory;
    std::size_t size;
  };

  const int device_;
  CudaOwned<cudaStream_t, cudaStreamDestroy> stream_;
  std::map<std::string, Buffer> buffers_;
  // Pinned memory, through which `write` returns without waiting. It is free after a `wait`.
  CudaOwned<void*, cudaFreeHost> staging_;
  std::size_t staged_ = 0;
  bool all_zero_ = true;  // until the first `write` or `run`
};

}  // namespace ssdc
