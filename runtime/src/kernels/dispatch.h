// Choosing a path when the program runs.
#pragma once

#include <vector>

#include "kernels/path.h"

namespace ssdc::kernels {

// Those that this processor can run, the fastest first.
std::vector<const Path*> usable_paths();

// The fastest of them that the variable SSDC_CPU allows. Throws std::invalid_argument if that names
// no path of this architecture.
const Path& chosen_path();

}  // namespace ssdc::kernels
