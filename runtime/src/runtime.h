// What the sessions of one model share.
#pragma once

#include <mutex>

#include "decoder.h"
#include "drafters/drafter.h"
#include "verifier.h"

namespace ssdc {

struct Runtime {
  Runtime(const std::filesystem::path& bundle, const BackendFactory& backends);

  const Manifest manifest;
  std::atomic<std::uint64_t> sessions_opened{0};

  std::mutex mutex;  // held for a round; guards all below
  Executor executor;
  Decoder target;
  std::optional<Decoder> draft;
  Verifier verifier;
  std::unique_ptr<Drafter> drafter;  // null in a bundle that has none
  std::unique_ptr<Policy> policy;
  std::uint64_t owner = 0;  // the session whose settings are on the device; 0 for none
};

}  // namespace ssdc
