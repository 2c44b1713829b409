// Devices as people name them, in `draft_device`.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace ssdc {

struct DeviceName {
  std::optional<int> gpu;  // unset for the CPU
  std::vector<int> cores;  // of the CPU, in order; empty for any
};

// "1" or "cuda:1", "cpu", or "cpu:0-3,8", for a draft that was built for `platform`.
// Throws std::invalid_argument.
DeviceName read_draft_device(const std::string& text, const std::string& platform);

}  // namespace ssdc
