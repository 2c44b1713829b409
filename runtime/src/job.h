// A request in progress.
#pragma once

#include <deque>
#include <exception>

#include "policies/policy.h"
#include "request.h"
#include "ssd/memory.h"

namespace ssdc {

// What one round gave a request, and its state after that.
struct Delivery {
  std::vector<Token> tokens;
  std::vector<Logprobs> logprobs;
  std::vector<Evidence> accepted;  // for the leading tokens, which were drafted
  Stats stats;
  FinishReason reason = FinishReason::none;
  std::exception_ptr error;  // in place of all the rest
};

struct Job {
  Job(std::vector<Token> prompt, const Options& options, const Manifest& manifest, std::uint64_t id)
      : request(std::move(prompt), options, manifest, id) {}

  // These belong to the thread that is running a round, but for `request.cancelled`.
  Request request;
  Stats stats;
  std::unique_ptr<Policy> policy;     // null unless it gets trees
  std::unique_ptr<SsdMemory> memory;  // null unless it gets SSD's chains
  // Whether its next token comes from a pass over its text: the first, or one after a failure.
  bool restarts = true;

  // These are the scheduler's.
  int slot = -1;
  std::deque<Delivery> unread;
  bool done = false;
  std::uint64_t last_asked = 0;
  std::uint64_t last_prefilled = 0;
};

// Counts the accepted token at `index` of a round, or with -1 takes it back.
inline void count_accepted(Stats& stats, std::size_t index, const Evidence& evidence, int change) {
  stats.accepted += change;
  stats.accepted_by_depth[index] += change;
  if (evidence.rank < 0) stats.looked_up += change;
}

}  // namespace ssdc
