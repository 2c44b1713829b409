// The CUDA driver and TensorRT, simulated in host memory. Work waits in its stream until that is
// synchronised, and new memory is not zero, so mistakes of order show.
#pragma once

#include <functional>
#include <optional>
#include <vector>

using SimulatedWork = std::vector<std::function<void()>>;

struct SimulatedStream {
  void push(std::function<void()> work) { (captured ? *captured : pending).push_back(work); }

  SimulatedWork pending;
  std::optional<SimulatedWork> captured;
};

using cudaStream_t = SimulatedStream*;

// Ends the process, for what would be undefined on a real GPU.
void simulated_require(bool condition, const char* rule);

// The two libraries, as `ssdc::Library`.
void* simulated_driver(const char* symbol);
void* simulated_tensorrt(const char* symbol);
