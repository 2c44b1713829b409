// The one queue, and continuous batching: which jobs wait, which have slots, and whose work is
// next.
#pragma once

#include <condition_variable>

#include "decode/loop.h"

namespace ssdc {

// It has no thread. One of the callers whose jobs hold slots runs the loop, for all of them, and
// jobs join and leave between its passes. Any thread may call anything.
class Scheduler {
 public:
  Scheduler(const Manifest& manifest, const BackendFactory& backends);

  // Keeps a place in the queue for a job that is yet to be made. Throws QueueFullError.
  std::uint64_t reserve(int most_waiting);
  // Gives that place to a job, or with null gives it up. Does nothing once it has been used.
  void fill(std::uint64_t place, const std::shared_ptr<Job>& job);

  // Runs one pass, or waits a little for a slot or for another thread's pass. Returns whether the
  // job has a result or is cancelled. A job with no slot joins the queue.
  bool advance(const std::shared_ptr<Job>& job);
  // The job's next round, or nothing if it has been cancelled.
  std::optional<RoundResult> next(const std::shared_ptr<Job>& job);
  // Frees the job's slot or place, and wakes its caller.
  void cancel(Job& job);

  int free_slots();
  int waiting();
  const std::vector<std::string>& warnings() const { return loop_.warnings(); }
  // As `Model::logits`.
  std::vector<float> logits(const std::string& role, const Request& request, const Tree& tree);

 private:
  class Lock;
  class Turn;
  using Jobs = std::vector<std::shared_ptr<Job>>;

  // These need the mutex.
  bool is_free(int slot) const;
  int spare_slots() const;  // those that are free, less one for each place in the queue
  // Gives slots to those in the queue, in order. During a turn it does nothing.
  void admit();
  // The free slot that shares the longest prefix with it; of equals, the longest unused. But an
  // empty one beats a prefix of under half a slot's last prompt, or chats that share only their
  // system prompt would evict each other for ever.
  std::optional<int> best_free_slot(const Request& request) const;
  // Of the slots whose jobs pass the test, that of the job that has gone longest without asking.
  std::optional<int> least_wanted_slot(const std::function<bool(const Job&)>& may_lose) const;
  void give(int slot, std::shared_ptr<Job> job);

  // One chunk of a prompt, or one round. They alternate while there is call for both.
  std::vector<std::pair<Job*, RoundResult>> work(const Jobs& jobs);

  // These belong to the thread that has the turn.
  Loop loop_;
  bool prefilled_last_ = false;
  std::uint64_t chunks_ = 0;

  std::atomic<std::uint64_t> callers_{0};  // their process's id, and in the low half their count
  std::mutex mutex_;  // guards all below, and is never held while a backend runs
  std::condition_variable admitted_, turn_ended_;
  std::optional<std::thread::id> turn_;                  // the thread that runs the loop
  Jobs slots_;                                           // each with its latest job, if any
  std::map<std::uint64_t, std::shared_ptr<Job>> queue_;  // by place; null for one that is reserved
  std::uint64_t places_ = 0;
};

}  // namespace ssdc
