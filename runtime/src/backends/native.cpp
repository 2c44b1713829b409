// Which native backend serves which platform.
#include "backends/native.h"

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

// Placements on one device share a backend.
BackendFactory native_backends(const Manifest& manifest, const Hardware& hardware) {
  check(hardware);
  return
      [platform = manifest.platform, devices = manifest.devices, hardware,
       opened = std::map<int, std::shared_ptr<Backend>>()](const std::string& placement) mutable {
        Hardware placed = hardware;
        placed.device = platform == "cpu" ? 0 : hardware.device.value_or(devices[placement]);
        auto& backend = opened[*placed.device];
        if (!backend) backend = open_backend(platform, placed);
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
