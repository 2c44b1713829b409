// A request in progress.
#pragma once

#include <any>
#include <chrono>
#include <deque>
#include <exception>
#include <thread>

#include "passes/request.h"
#include "policies/policy.h"

namespace ssdc {

// What one round gave a request, and its state after that.
struct RoundResult {
  std::vector<Token> tokens;
  std::vector<Logprobs> logprobs;
  std::vector<Logprobs> prompt_logprobs;  // in the first
  std::vector<Evidence> accepted;         // for the leading tokens, which were drafted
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
  std::unique_ptr<Policy> policy;         // from when it first has a slot
  std::any memory;                        // see `Draft`
  std::vector<Logprobs> prompt_logprobs;  // so far, until its first token
  // Whether its next token comes from a pass over its text: the first, or one after a failure.
  bool restarts = true;

  // These are the scheduler's.
  int slot = -1;
  std::uint64_t place = 0;  // in the queue; 0 if it is not there
  std::deque<RoundResult> unread;
  bool done = false;
  std::thread::id reader;  // the last thread that asked for a round
  bool is_asking = false;
  std::chrono::steady_clock::time_point last_asked;
  std::uint64_t last_prefilled = 0;
};

// Counts the accepted token at `index` of a round, or with -1 takes it back.
inline void count_accepted(Stats& stats, std::size_t index, const Evidence& evidence, int change) {
  stats.accepted += change;
  stats.accepted_by_depth[index] += change;
  if (evidence.forced) stats.forced += change;
  if (!evidence.forced && evidence.rank < 0) stats.looked_up += change;
}

}  // namespace ssdc
