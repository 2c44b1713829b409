// What the sessions of one model share.
#pragma once

#include "decode/scheduler.h"

namespace ssdc {

struct Runtime {
  Runtime(const std::filesystem::path& bundle, const BackendFactory& backends)
      : manifest(read_manifest(bundle)), scheduler(manifest, backends) {}

  const Manifest manifest;
  Scheduler scheduler;
  std::atomic<std::uint64_t> requests{0};
};

}  // namespace ssdc
