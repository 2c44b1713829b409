// Continuous batching: which jobs have the slots, and whose work comes next.
#pragma once

#include <condition_variable>

#include "loop.h"

namespace ssdc {

// It has no thread. One of the callers that are waiting runs the loop, for all of them, and jobs
// join and leave between its passes. Any thread may call anything.
class Scheduler {
 public:
  Scheduler(const Manifest& manifest, const BackendFactory& backends);

  // The job's next round, or nothing if it has been cancelled. If no slot is free, it takes the one
  // whose job has gone longest without asking.
  std::optional<Delivery> next(const std::shared_ptr<Job>& job);
  // Frees the job's slot, and its caller if that is waiting.
  void cancel(Job& job);
  int free_slots();

  // As `Model::logits`.
  std::vector<float> logits(const std::string& role, const Request& request, const Tree& tree);

 private:
  class Turn;
  using Jobs = std::vector<std::shared_ptr<Job>>;

  // These need the mutex and the turn.
  bool is_free(int slot) const;
  // The free slot that shares the longest prefix with it; of equals, the longest unused. But an
  // empty one beats a prefix of under half a slot's last prompt, or chats that share only their
  // system prompt would evict each other for ever.
  std::optional<int> best_free_slot(const Request& request) const;
  int least_wanted_slot() const;
  std::uint64_t last_asked(int slot) const;
  void give(int slot, std::shared_ptr<Job> job);

  // One chunk of a prompt, or one round. They alternate while there is call for both.
  std::vector<std::pair<Job*, Delivery>> work(const Jobs& jobs);

  // These belong to the thread that has the turn.
  Loop loop_;
  bool prefilled_last_ = false;
  std::uint64_t chunks_ = 0;

  std::mutex mutex_;  // guards all below, and is never held while a backend runs
  std::condition_variable changed_;
  bool turn_taken_ = false;
  Jobs slots_;    // each with its latest job, if any
  Jobs waiting_;  // those whose callers are in `next`
  std::uint64_t clock_ = 0;
};

}  // namespace ssdc
