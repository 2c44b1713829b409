// What the sessions of one model share.
#pragma once

#include <mutex>

#include "decoder.h"
#include "drafters/drafter.h"
#include "policies/experience.h"
#include "verifier.h"

namespace ssdc {

struct Runtime {
  Runtime(const std::filesystem::path& bundle, const BackendFactory& backends);

  // Call it with the mutex held.
  std::unique_ptr<Policy> make_policy(const Request& request);

  const Manifest manifest;
  std::atomic<std::uint64_t> sessions_opened{0};

  std::mutex mutex;  // held for a round; guards all below
  Executor executor;
  Decoder target;
  std::optional<Decoder> draft;
  Verifier verifier;
  std::vector<std::unique_ptr<Drafter>> drafters;  // in the order that they add to a tree
  std::shared_ptr<Experience> experience;          // null if the bundle's tree is fixed
  std::uint64_t owner = 0;  // the session whose settings are on the device; 0 for none
};

}  // namespace ssdc
