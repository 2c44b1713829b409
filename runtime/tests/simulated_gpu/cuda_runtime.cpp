#include <cstdlib>
#include <cstring>
#include <iostream>
#include <utility>

#include "cuda_runtime_api.h"

namespace {

bool has_launched = false;

template <class Action>
cudaError_t succeed(const Action& action) {
  action();
  return cudaSuccess;
}

}  // namespace

void simulated_require(bool condition, const char* rule) {
  if (condition) return;
  std::cerr << "the simulated GPU requires that " << rule << '\n';
  std::abort();
}

const char* cudaGetErrorString(cudaError_t) { return "no error"; }
cudaError_t cudaGetLastError() { return cudaSuccess; }
cudaError_t cudaGetDeviceCount(int* count) {
  return succeed([&] { *count = 1; });
}
cudaError_t cudaGetDevice(int* device) {
  return succeed([&] { *device = 0; });
}
cudaError_t cudaSetDevice(int) { return cudaSuccess; }

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int) {
  return succeed([&] { *properties = {"Simulated GPU", 8, 7}; });
}

cudaError_t cudaMalloc(void** memory, std::size_t size) {
  simulated_require(!has_launched, "nothing is allocated once steps run");
  return succeed([&] { *memory = std::memset(std::malloc(size), 0xff, size); });
}

cudaError_t cudaMallocHost(void** memory, std::size_t size) { return cudaMalloc(memory, size); }
cudaError_t cudaFree(void* memory) {
  return succeed([&] { std::free(memory); });
}
cudaError_t cudaFreeHost(void* memory) { return cudaFree(memory); }

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t size, cudaMemcpyKind,
                            cudaStream_t stream) {
  return succeed([&] { stream->push([=] { std::memcpy(to, from, size); }); });
}

cudaError_t cudaMemsetAsync(void* memory, int value, std::size_t size, cudaStream_t stream) {
  return succeed([&] { stream->push([=] { std::memset(memory, value, size); }); });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, int) {
  return succeed([&] { *stream = new SimulatedStream; });
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  simulated_require(stream->pending.empty(), "a stream is idle before its buffers are freed");
  return succeed([&] { delete stream; });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  simulated_require(!stream->captured, "a stream is not synchronised during a capture");
  for (const auto& work : std::exchange(stream->pending, {})) work();
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, int) {
  return succeed([&] { stream->captured.emplace(); });
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  *graph = new SimulatedWork(*stream->captured);
  return succeed([&] { stream->captured.reset(); });
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* replay, cudaGraph_t graph, int) {
  return succeed([&] { *replay = new SimulatedWork(*graph); });
}

cudaError_t cudaGraphUpload(cudaGraphExec_t, cudaStream_t) { return cudaSuccess; }

cudaError_t cudaGraphLaunch(cudaGraphExec_t replay, cudaStream_t stream) {
  has_launched = true;
  for (const auto& work : *replay) stream->push(work);
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  return succeed([&] { delete graph; });
}
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t replay) { return cudaGraphDestroy(replay); }
