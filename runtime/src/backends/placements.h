// Giving each placement of a bundle the backend that its platform and device call for.
#pragma once

#include "backends/tensorrt.h"

namespace ssdc {

// Where backends get their libraries, each only if it is needed. Python has its own in packages.
struct Libraries {
  std::function<Library(const std::string& platform)> onnx_runtime;
  std::function<Driver()> cuda_driver;
  std::function<std::shared_ptr<TensorRt>(const std::string& platform)> tensorrt;
  std::vector<std::string> platforms;  // that these serve
};

Libraries system_libraries();

// Placements on one GPU share a backend, unless the draft is given a device. On a CPU the draft
// always has its own, but shares the target's threads unless it is given a device. What was built
// for a GPU never gets the CPU. `moved` gives some placements other GPUs than the recipe's.
BackendFactory native_backends(const Manifest& manifest, const Hardware& hardware,
                               const Libraries& libraries,
                               const std::map<std::string, int>& moved = {});

}  // namespace ssdc
