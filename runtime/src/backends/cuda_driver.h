// The functions of the CUDA driver that we call. Declaring them spares a build the CUDA toolkit.
// runtime/tests/test_interfaces.cpp holds them to the real header.
#pragma once

#include "backends/library.h"
#include "bundle/manifest.h"

namespace ssdc {

class CudaDriver {
  const Library library_;

 public:
  using Address = unsigned long long;  // on a device
  using Handle = Address;              // a context, a stream or a graph

  static constexpr int kOutOfMemory = 2;
  static constexpr int kCapabilityMajor = 75, kCapabilityMinor = 76;
  static constexpr unsigned kNonBlocking = 1;
  static constexpr int kCaptureThreadLocal = 1;  // other threads may go on calling CUDA meanwhile

  template <class... Parameters>
  struct Function {
    Function(const CudaDriver* owner, const char* name)
        : driver(owner),
          symbol(name),
          unchecked(reinterpret_cast<decltype(unchecked)>(owner->library_(name))) {}
    void operator()(Parameters... arguments) const {
      driver->check(unchecked(arguments...), symbol);
    }

    const CudaDriver* driver;
    const char* symbol;
    int (*unchecked)(Parameters...);
  };

  explicit CudaDriver(Library library);  // throws DeviceError, as each of its functions may
  CudaDriver(const CudaDriver&) = delete;

  Gpu gpu(int ordinal) const;

  Function<int, const char**> get_error_name{this, "cuGetErrorName"};
  Function<unsigned> init{this, "cuInit"};
  Function<int*> device_get_count{this, "cuDeviceGetCount"};
  Function<int*, int> device_get{this, "cuDeviceGet"};
  Function<char*, int, int> device_get_name{this, "cuDeviceGetName"};
  Function<int*, int, int> device_get_attribute{this, "cuDeviceGetAttribute"};
  Function<std::size_t*, int> device_total_mem{this, "cuDeviceTotalMem_v2"};
  Function<Handle*, int> primary_ctx_retain{this, "cuDevicePrimaryCtxRetain"};
  Function<int> primary_ctx_release{this, "cuDevicePrimaryCtxRelease_v2"};
  Function<Handle> ctx_push_current{this, "cuCtxPushCurrent_v2"};
  Function<Handle*> ctx_pop_current{this, "cuCtxPopCurrent_v2"};
  Function<Address*, std::size_t> mem_alloc{this, "cuMemAlloc_v2"};
  Function<Address> mem_free{this, "cuMemFree_v2"};
  Function<void**, std::size_t, unsigned> mem_host_alloc{this, "cuMemHostAlloc"};
  Function<void*> mem_free_host{this, "cuMemFreeHost"};
  Function<Address, const void*, std::size_t, Handle> upload{this, "cuMemcpyHtoDAsync_v2"};
  Function<void*, Address, std::size_t, Handle> download{this, "cuMemcpyDtoHAsync_v2"};
  Function<Address, Address, std::size_t, Handle> copy{this, "cuMemcpyDtoDAsync_v2"};
  Function<Address, unsigned char, std::size_t, Handle> fill{this, "cuMemsetD8Async"};
  Function<Handle*, unsigned> stream_create{this, "cuStreamCreate"};
  Function<Handle> stream_destroy{this, "cuStreamDestroy_v2"};
  Function<Handle> stream_synchronize{this, "cuStreamSynchronize"};
  Function<Handle, int> stream_begin_capture{this, "cuStreamBeginCapture_v2"};
  Function<Handle, Handle*> stream_end_capture{this, "cuStreamEndCapture"};
  Function<Handle*, Handle, unsigned long long> graph_instantiate{this,
                                                                  "cuGraphInstantiateWithFlags"};
  Function<Handle, Handle> graph_launch{this, "cuGraphLaunch"};
  Function<Handle> graph_destroy{this, "cuGraphDestroy"};
  Function<Handle> graph_exec_destroy{this, "cuGraphExecDestroy"};

 private:
  void check(int status, const char* function) const;
};

}  // namespace ssdc
