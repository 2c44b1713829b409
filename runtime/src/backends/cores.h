// Keeping a backend's work on some of the CPU's cores.
#pragma once

#include "ssdc/backend.h"

namespace ssdc {

// Those that the calling thread may use. Throws std::invalid_argument where none can be chosen.
std::vector<int> allowed_cores();

// The calling thread moves to `cores` while the backend loads or runs a graph, and the threads that
// the backend starts meanwhile stay there.
std::shared_ptr<Backend> pinned(std::shared_ptr<Backend> backend, std::vector<int> cores);

}  // namespace ssdc
