// Devices as people name them, in `draft_device`.
#pragma once

#include <charconv>
#include <optional>
#include <set>
#include <stdexcept>
#include <string>
#include <vector>

namespace ssdc {

struct DeviceName {
  std::optional<int> gpu;  // unset for the CPU
  std::vector<int> cores;  // of the CPU, in order; empty for any
};

inline bool take(std::string_view& text, std::string_view prefix) {
  if (text.substr(0, prefix.size()) != prefix) return false;
  text.remove_prefix(prefix.size());
  return true;
}

inline std::optional<int> take_index(std::string_view& text) {
  int index = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), index);
  if (error != std::errc() || index < 0 || index >= 1024) return std::nullopt;
  text.remove_prefix(end - text.data());
  return index;
}

inline std::optional<DeviceName> parse_device(std::string_view text) {
  if (text == "cpu") return DeviceName{};
  if (!take(text, "cpu:")) {
    take(text, "cuda:");
    const auto gpu = take_index(text);
    return gpu && text.empty() ? std::optional(DeviceName{gpu, {}}) : std::nullopt;
  }
  std::set<int> cores;
  do {
    const auto first = take_index(text), last = take(text, "-") ? take_index(text) : first;
    if (!first || !last || *last < *first) return std::nullopt;
    for (int core = *first; core <= *last; ++core) cores.insert(core);
  } while (take(text, ","));
  if (!text.empty()) return std::nullopt;
  return DeviceName{std::nullopt, {cores.begin(), cores.end()}};
}

// "1" or "cuda:1", "cpu", or "cpu:0-3,8", for a draft that was built for `platform`.
inline DeviceName read_draft_device(const std::string& text, const std::string& platform) {
  const std::string found = "draft_device is \"" + text + "\", ";
  if (platform.empty()) throw std::invalid_argument(found + "but the bundle has no draft");
  const auto device = parse_device(text);
  if (!device)
    throw std::invalid_argument(found +
                                "and must be a GPU such as 1 or cuda:1, or cpu, or cores "
                                "such as cpu:0-3,8");
  if (device->gpu.has_value() == (platform == "cpu"))
    throw std::invalid_argument(found + "but the draft was built for the platform " + platform +
                                "; set `draft.platform` in the recipe, and build it again");
  return *device;
}

}  // namespace ssdc
