#include "backends/placements.h"

#include <algorithm>
#include <cstdlib>
#include <tuple>

#include "backends/cpu.h"
#include "backends/device_name.h"

namespace ssdc {
namespace {

#ifdef __APPLE__
constexpr const char* kOnnxRuntime = "libonnxruntime.dylib";
#else
constexpr const char* kOnnxRuntime = "libonnxruntime.so.1";
#endif

void check_hardware(const Hardware& hardware) {
  constexpr int kMostThreads = 1024;
  if (hardware.threads < 0 || hardware.threads > kMostThreads)
    throw std::invalid_argument("threads is " + std::to_string(hardware.threads) +
                                ", and must be from 0 (every core) to " +
                                std::to_string(kMostThreads));
  if (hardware.device.value_or(0) < 0)
    throw std::invalid_argument("device is " + std::to_string(*hardware.device) +
                                ", and must be 0 or more");
}

void check_platform(const std::string& platform, const Libraries& libraries) {
  std::string known;
  for (const std::string& name : libraries.platforms) {
    if (name == platform) return;
    known += (known.empty() ? "" : ", ") + name;
  }
  throw DeviceError("this build of ssdc has no backend for the platform " + platform + " (it has " +
                    known +
                    "); build the library with that platform's SDK, or the bundle for another");
}

// A Jetson's Python package gives its version without the last number.
bool is_same_version(const std::string& one, const std::string& other) {
  return (one + ".").rfind(other + ".", 0) == 0 || (other + ".").rfind(one + ".", 0) == 0;
}

void check_engines(const Manifest& manifest, const Placement& placement, const std::string& role,
                   const std::string& version, const Gpu& gpu, int device) {
  const auto refuse = [&](const std::string& problem, const std::string& advice) {
    throw BundleError("the engines of " + manifest.folder.string() + " " + problem + "; " + advice);
  };
  const std::string advice = rebuild_advice(manifest.folder);
  if (!placement.engines) refuse("have not been built", advice);
  const auto& [built_by, built_for] = *placement.engines;
  if (!is_same_version(built_by, version))
    refuse("were built by TensorRT " + built_by + ", and this is " + version, advice);
  if (built_for && built_for->capability != gpu.capability)
    refuse("were built for " + built_for->describe() + ", and this is " + gpu.describe(),
           device == placement.device
               ? advice  // which builds for the recipe's GPUs
               : "name GPU " + std::to_string(device) + " in the recipe's `" + role +
                     ".devices`, and build it again");
}

Driver driver_for(const Manifest& manifest, const std::string& platform,
                  const Libraries& libraries) try {
  return libraries.cuda_driver();
} catch (const DeviceError& error) {
  throw DeviceError(manifest.folder.string() + " is for the platform " + platform +
                    " and needs a GPU, but " + error.what() +
                    "; to run here, build its recipe with `--platform cpu`");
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

}  // namespace

Libraries system_libraries() {
  const auto onnx_runtime = [](const std::string&) {
    const char* named = std::getenv("SSDC_ONNXRUNTIME_LIBRARY");
    try {
      return open_library(named && *named ? named : kOnnxRuntime);
    } catch (const DeviceError& error) {
      throw DeviceError(std::string("ONNX Runtime cannot be opened (") + error.what() +
                        "); set SSDC_ONNXRUNTIME_LIBRARY to the path of its library");
    }
  };
  Libraries libraries{onnx_runtime, open_cuda_driver, nullptr, {"cpu", "cuda"}};
#ifdef SSDC_TENSORRT_PATH
  libraries.platforms.insert(libraries.platforms.end(), {SSDC_TENSORRT_PLATFORMS});
  libraries.tensorrt = [](const std::string&) {
    const std::filesystem::path path = SSDC_TENSORRT_PATH;  // where it was when ssdc was built
    return adapt_tensorrt(open_library(std::filesystem::exists(path) ? path : path.filename()));
  };
#endif
  return libraries;
}

BackendFactory native_backends(const Manifest& manifest, const Hardware& hardware,
                               const Libraries& libraries,
                               const std::map<std::string, int>& moved) {
  check_hardware(hardware);
  const auto place = [placements = manifest.placements,
                      usual = manifest.platform](const std::string& name) {
    return placements.count(name) ? placements.at(name) : Placement{usual};
  };
  std::optional<DeviceName> own;
  if (!hardware.draft_device.empty())
    own = read_draft_device(hardware.draft_device,
                            manifest.draft ? place(names::DRAFT).platform : "");
  const std::vector<int> draft_cores = own ? own->cores : std::vector<int>{};

  return [=, target_cores = other_cores(draft_cores), pool = std::shared_ptr<kernels::ThreadPool>(),
          opened = std::map<std::tuple<std::string, int, bool>, std::shared_ptr<Backend>>()](
             const std::string& name) mutable {
    const std::string role = name.substr(0, name.find('.'));
    const bool is_draft = role == names::DRAFT && manifest.draft;
    const Placement placement = place(name);
    const std::string& platform = placement.platform;
    check_platform(platform, libraries);
    if (platform == "cpu") {
      auto& backend = opened[{platform, 0, is_draft}];
      if (backend) return backend;
      const std::vector<int>& cores = is_draft ? draft_cores : target_cores;
      if (!pool || own) pool = pool_for(cores, hardware.threads);
      return backend = open_cpu(libraries.onnx_runtime(platform), pool, cores);
    }

    int device = moved.count(name) ? moved.at(name) : hardware.device.value_or(placement.device);
    if (is_draft && own) device = *own->gpu;
    const Driver driver = driver_for(manifest, platform, libraries);
    const auto tensorrt = platform == "cuda" ? nullptr : libraries.tensorrt(platform);
    const Gpu gpu = driver->gpu(device);
    check_precision((manifest.model(role) ? *manifest.model(role) : manifest.target).precision,
                    gpu);
    if (tensorrt) check_engines(manifest, placement, role, tensorrt->version(), gpu, device);
    auto& backend = opened[{platform, device, is_draft && own}];
    if (backend) return backend;
    return backend = tensorrt
                         ? open_tensorrt(tensorrt, driver, device)
                         : open_cuda_provider(libraries.onnx_runtime(platform), driver, device);
  };
}

std::vector<std::string> native_platforms() { return system_libraries().platforms; }

std::shared_ptr<Backend> open_backend(const std::string& platform, const Hardware& hardware) {
  const Libraries libraries = system_libraries();
  check_hardware(hardware);
  check_platform(platform, libraries);
  if (platform == "cpu")
    return open_cpu(libraries.onnx_runtime(platform), pool_for({}, hardware.threads));
  const Driver driver = libraries.cuda_driver();
  const int device = hardware.device.value_or(0);
  return platform == "cuda" ? open_cuda_provider(libraries.onnx_runtime(platform), driver, device)
                            : open_tensorrt(libraries.tensorrt(platform), driver, device);
}

}  // namespace ssdc
