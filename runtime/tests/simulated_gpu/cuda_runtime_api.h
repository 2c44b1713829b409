// The calls of CUDA's runtime that the backends make, simulated in host memory. Work waits in its
// stream until that is synchronised, and new memory is not zero, so mistakes of order show.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <vector>

using SimulatedWork = std::vector<std::function<void()>>;

struct SimulatedStream {
  void push(std::function<void()> work) { (captured ? *captured : pending).push_back(work); }

  SimulatedWork pending;
  std::optional<SimulatedWork> captured;
};

// Ends the process, for what would be undefined on a real GPU.
void simulated_require(bool condition, const char* rule);

using cudaStream_t = SimulatedStream*;
using cudaGraph_t = SimulatedWork*;
using cudaGraphExec_t = SimulatedWork*;

enum cudaError_t { cudaSuccess };
enum cudaMemcpyKind { cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost, cudaMemcpyDeviceToDevice };
enum { cudaStreamNonBlocking, cudaStreamCaptureModeThreadLocal };

struct cudaDeviceProp {
  const char* name;
  int major;
  int minor;
};

const char* cudaGetErrorString(cudaError_t status);
cudaError_t cudaGetLastError();
cudaError_t cudaGetDeviceCount(int* count);
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device);
cudaError_t cudaGetDevice(int* device);
cudaError_t cudaSetDevice(int device);

cudaError_t cudaMalloc(void** memory, std::size_t size);
cudaError_t cudaMallocHost(void** memory, std::size_t size);
cudaError_t cudaFree(void* memory);
cudaError_t cudaFreeHost(void* memory);
cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t size, cudaMemcpyKind kind,
                            cudaStream_t stream);
cudaError_t cudaMemsetAsync(void* memory, int value, std::size_t size, cudaStream_t stream);

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, int flags);
cudaError_t cudaStreamDestroy(cudaStream_t stream);
cudaError_t cudaStreamSynchronize(cudaStream_t stream);
cudaError_t cudaStreamBeginCapture(cudaStream_t stream, int mode);
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph);

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* replay, cudaGraph_t graph, int flags);
cudaError_t cudaGraphUpload(cudaGraphExec_t replay, cudaStream_t stream);
cudaError_t cudaGraphLaunch(cudaGraphExec_t replay, cudaStream_t stream);
cudaError_t cudaGraphDestroy(cudaGraph_t graph);
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t replay);
