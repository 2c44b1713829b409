#include <cstdlib>
#include <cstring>
#include <iostream>
#include <map>
#include <string>
#include <utility>

#include "simulated_gpu.h"

namespace {

using Address = unsigned long long;
using Size = std::size_t;

void* host(Address address) { return reinterpret_cast<void*>(address); }
void* allocate(Size size) { return std::memset(std::malloc(size), 0xff, size); }
int copy(void* to, const void* from, Size size, cudaStream_t stream) {
  return stream->push([=] { std::memcpy(to, from, size); }), 0;
}

template <class Lambda>
void* symbol(Lambda lambda) {
  return reinterpret_cast<void*>(+lambda);
}

}  // namespace

void simulated_require(bool condition, const char* rule) {
  if (condition) return;
  std::cerr << "the simulated GPU requires that " << rule << '\n';
  std::abort();
}

void* simulated_driver(const char* name) {
  void* const destroy_graph = symbol([](SimulatedWork* graph) { return delete graph, 0; });
  const std::map<std::string, void*> symbols = {
      {"cuDeviceGetCount", symbol([](int* count) { return *count = 1, 0; })},
      {"cuDeviceGetName",
       symbol([](char* text, int, int) { return std::strcpy(text, "Simulated GPU"), 0; })},
      {"cuDeviceGetAttribute",
       symbol([](int* value, int which, int) { return *value = which == 75 ? 8 : 7, 0; })},
      {"cuMemAlloc_v2", symbol([](Address* memory, Size size) {
         return *memory = reinterpret_cast<Address>(allocate(size)), 0;
       })},
      {"cuMemFree_v2", symbol([](Address memory) { return std::free(host(memory)), 0; })},
      {"cuMemHostAlloc",
       symbol([](void** memory, Size size, unsigned) { return *memory = allocate(size), 0; })},
      {"cuMemFreeHost", symbol([](void* memory) { return std::free(memory), 0; })},
      {"cuMemcpyHtoDAsync_v2",
       symbol([](Address to, const void* from, Size size, cudaStream_t stream) {
         return copy(host(to), from, size, stream);
       })},
      {"cuMemcpyDtoHAsync_v2", symbol([](void* to, Address from, Size size, cudaStream_t stream) {
         return copy(to, host(from), size, stream);
       })},
      {"cuMemcpyDtoDAsync_v2", symbol([](Address to, Address from, Size size, cudaStream_t stream) {
         return copy(host(to), host(from), size, stream);
       })},
      {"cuMemsetD8Async",
       symbol([](Address to, unsigned char byte, Size size, cudaStream_t stream) {
         return stream->push([=] { std::memset(host(to), byte, size); }), 0;
       })},
      {"cuStreamCreate",
       symbol([](cudaStream_t* stream, unsigned) { return *stream = new SimulatedStream, 0; })},
      {"cuStreamDestroy_v2", symbol([](cudaStream_t stream) {
         simulated_require(stream->pending.empty(), "a stream is idle before it is destroyed");
         return delete stream, 0;
       })},
      {"cuStreamSynchronize", symbol([](cudaStream_t stream) {
         simulated_require(!stream->captured, "a stream is not synchronised during a capture");
         for (const auto& work : std::exchange(stream->pending, {})) work();
         return 0;
       })},
      {"cuStreamBeginCapture_v2",
       symbol([](cudaStream_t stream, int) { return stream->captured.emplace(), 0; })},
      {"cuStreamEndCapture", symbol([](cudaStream_t stream, SimulatedWork** graph) {
         return *graph = new SimulatedWork(*std::exchange(stream->captured, {})), 0;
       })},
      {"cuGraphInstantiateWithFlags",
       symbol([](SimulatedWork** made, SimulatedWork* graph, Address) {
         return *made = new SimulatedWork(*graph), 0;
       })},
      {"cuGraphLaunch", symbol([](SimulatedWork* graph, cudaStream_t stream) {
         for (const auto& work : *graph) stream->push(work);
         return 0;
       })},
      {"cuGraphDestroy", destroy_graph},
      {"cuGraphExecDestroy", destroy_graph},
  };
  return symbols.count(name) ? symbols.at(name)
                             : symbol([] { return 0; });  // the rest only succeed
}
