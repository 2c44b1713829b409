// Which native backend serves which platform.
#include "backends/native.h"

#include <algorithm>
#include <tuple>

#include "backends/cores.h"
#include "device_name.h"
#include "manifest.h"

namespace ssdc {
namespace {

using Opener = std::shared_ptr<Backend> (*)(const Hardware&);

std::map<std::string, Opener> openers() {
  std::map<std::string, Opener> table;
#ifdef SSDC_HAS_ONNXRUNTIME
  table["cpu"] = open_onnx_cpu;
#ifdef SSDC_HAS_CUDA
  table["cuda"] = open_onnx_cuda;
#endif
#endif
#if defined(SSDC_TENSORRT_IS_RTX)
  table["rtx"] = open_tensorrt;
#elif defined(SSDC_HAS_TENSORRT)
  table["tensorrt"] = table["jetpack6"] = open_tensorrt;
#endif
  return table;
}

void check(const Hardware& hardware) {
  constexpr int kMostThreads = 1024;
  if (hardware.threads < 0 || hardware.threads > kMostThreads)
    throw std::invalid_argument("threads is " + std::to_string(hardware.threads) +
                                ", and must be from 0 (every core) to " +
                                std::to_string(kMostThreads));
  if (hardware.device.value_or(0) < 0)
    throw std::invalid_argument("device is " + std::to_string(*hardware.device) +
                                ", and must be 0 or more");
}

// Unless there is a `pool` to share, the backend gets threads of its own, on `cores` if any.
std::shared_ptr<Backend> open_cpu([[maybe_unused]] std::shared_ptr<kernels::ThreadPool> pool,
                                  const std::vector<int>& cores, int threads) {
#ifdef SSDC_HAS_ONNXRUNTIME
  if (pool) return open_onnx_cpu_on(std::move(pool));
#endif
  if (cores.empty()) return open_backend("cpu", {threads});
  const int most = static_cast<int>(cores.size());
  return pinned(open_backend("cpu", {threads ? std::min(threads, most) : most}), cores);
}

// Those that are left for the target when the draft has `cores`.
std::vector<int> other_cores(const std::vector<int>& cores) {
  if (cores.empty()) return {};
  std::vector<int> others = allowed_cores();
  for (const int core : cores) {
    const auto found = std::find(others.begin(), others.end(), core);
    if (found == others.end())
      throw std::invalid_argument("draft_device names core " + std::to_string(core) +
                                  ", which this process may not use");
    others.erase(found);
  }
  return others;
}

// Placements on one GPU share a backend, unless the draft is given a device. On a CPU the draft
// always has its own, but shares the target's threads unless it is given a device.
BackendFactory native_backends(const Manifest& manifest, const Hardware& hardware) {
  check(hardware);
  const auto place = [placements = manifest.placements,
                      usual = manifest.platform](const std::string& placement) {
    return placements.count(placement) ? placements.at(placement) : Placement{usual};
  };
  std::optional<DeviceName> own;
  if (!hardware.draft_device.empty())
    own = read_draft_device(hardware.draft_device, manifest.draft ? place("draft").platform : "");
  const std::vector<int> draft_cores = own ? own->cores : std::vector<int>{};
  const auto pool = own ? nullptr : std::make_shared<kernels::ThreadPool>(hardware.threads);

  return [=, target_cores = other_cores(draft_cores),
          opened = std::map<std::tuple<std::string, int, bool>, std::shared_ptr<Backend>>()](
             const std::string& placement) mutable {
    const bool is_draft = placement.rfind("draft", 0) == 0;
    const auto [platform, named] = place(placement);
    if (platform == "cpu") {
      auto& backend = opened[{platform, 0, is_draft}];
      if (!backend)
        backend = open_cpu(pool, is_draft ? draft_cores : target_cores, hardware.threads);
      return backend;
    }
    const int device = is_draft && own ? own->gpu.value_or(named) : hardware.device.value_or(named);
    auto& backend = opened[{platform, device, is_draft && own}];
    if (!backend) backend = open_backend(platform, {hardware.threads, device});
    return backend;
  };
}

}  // namespace

std::vector<std::string> native_platforms() {
  std::vector<std::string> platforms;
  for (const auto& entry : openers()) platforms.push_back(entry.first);
  return platforms;
}

std::shared_ptr<Backend> open_backend(const std::string& platform, const Hardware& hardware) {
  check(hardware);
  const auto table = openers();
  if (table.count(platform)) return table.at(platform)(hardware);
  std::string known;
  for (const std::string& name : native_platforms()) known += (known.empty() ? "" : ", ") + name;
  throw DeviceError("this build of ssdc has no backend for the platform " + platform + " (it has " +
                    (known.empty() ? "none" : known) +
                    "); build the library with that platform's SDK, or the bundle for another");
}

Model::Model(const std::filesystem::path& bundle, const Hardware& hardware)
    : Model(bundle, native_backends(read_manifest(bundle), hardware)) {}

}  // namespace ssdc
