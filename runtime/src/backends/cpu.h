// ONNX Runtime on a CPU, with our kernels.
#pragma once

#include "backends/library.h"
#include "kernels/thread_pool.h"
#include "ssdc/backend.h"

namespace ssdc {

// Backends that are given one pool share its threads, and their graphs take turns. With `cores`,
// the calling thread moves there to load or run a graph, and threads started meanwhile stay there.
std::shared_ptr<Backend> open_cpu(const Library& onnx_runtime,
                                  std::shared_ptr<kernels::ThreadPool> pool,
                                  std::vector<int> cores = {});

// With a thread for each of `cores`, if any are given, and at most `threads`, unless that is 0.
std::shared_ptr<kernels::ThreadPool> pool_for(const std::vector<int>& cores, int threads);
// Those that the calling thread may use. Throws std::invalid_argument where none can be chosen.
std::vector<int> allowed_cores();

}  // namespace ssdc
