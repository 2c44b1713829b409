#include "decode/scheduler.h"

#include <unistd.h>

namespace ssdc {
namespace {

using Clock = std::chrono::steady_clock;

// A job that nobody has asked about for this long may lose its slot to one that waits.
constexpr std::chrono::seconds kPatience{1};
constexpr std::chrono::milliseconds kLongestWait{250};  // within one call of `advance`
// A job is left out of rounds while it has this many unread, so a dropped stream stops its work.
constexpr std::size_t kMostUnread = 2;

bool wants_work(const Job& job) {
  const bool has_failed = !job.unread.empty() && job.unread.back().error;
  return !job.done && !job.request.cancelled && !has_failed && job.unread.size() < kMostUnread;
}

template <class Action>
struct AtExit {
  Action action;
  ~AtExit() { action(); }
};
template <class Action>
AtExit(Action) -> AtExit<Action>;

}  // namespace

// The mutex, unless this process was forked while a thread was in the scheduler. That thread does
// not exist here, and may have left the mutex locked or a round half done.
class Scheduler::Lock : public std::unique_lock<std::mutex> {
 public:
  explicit Lock(Scheduler& scheduler, bool is_required = true) : callers_(scheduler.callers_) {
    const std::uint64_t process = getpid();
    for (std::uint64_t seen = callers_; !owns_lock();) {
      const std::uint32_t count = static_cast<std::uint32_t>(seen);
      if (count > 0 && seen >> 32 != process) break;
      if (callers_.compare_exchange_weak(seen, process << 32 | (count + 1)))
        unique_lock::operator=(unique_lock(scheduler.mutex_));
    }
    if (is_required && !owns_lock())
      throw std::runtime_error(
          "this process was forked while another thread was using the model; load it again here");
  }

  ~Lock() {
    if (!owns_lock()) return;
    unlock();
    --callers_;
  }

 private:
  std::atomic<std::uint64_t>& callers_;
};

// The right to run the loop. The mutex is released meanwhile.
class Scheduler::Turn {
 public:
  Turn(Scheduler& scheduler, Lock& lock) : scheduler_(scheduler), lock_(lock) {
    scheduler_.turn_ = std::this_thread::get_id();
    lock_.unlock();
  }

  ~Turn() {
    lock_.lock();
    scheduler_.turn_.reset();
    scheduler_.turn_ended_.notify_all();
  }

 private:
  Scheduler& scheduler_;
  Lock& lock_;
};

Scheduler::Scheduler(const Manifest& manifest, const BackendFactory& backends)
    : loop_(manifest, backends), slots_(manifest.slots) {}

std::uint64_t Scheduler::reserve(int most_waiting) {
  const Lock lock(*this);
  if (-spare_slots() >= most_waiting)
    throw QueueFullError("every slot is busy and the queue is at its limit of " +
                         std::to_string(most_waiting) + "; try again later");
  queue_[++places_] = nullptr;
  return places_;
}

void Scheduler::fill(std::uint64_t place, const std::shared_ptr<Job>& job) {
  const Lock lock(*this, /*is_required=*/job != nullptr);
  if (!lock || !queue_.count(place) || queue_[place]) return;
  queue_.erase(place);
  if (job && !job->is_asking) job->reader = std::this_thread::get_id();
  if (job && !job->place && job->slot < 0 && wants_work(*job)) queue_[job->place = place] = job;
  admit();
}

bool Scheduler::advance(const std::shared_ptr<Job>& job) {
  Lock lock(*this);
  const auto is_served = [&] { return job->request.cancelled || !job->unread.empty(); };
  job->reader = std::this_thread::get_id();
  job->is_asking = true;
  const AtExit leave{[&] { job->is_asking = false, job->last_asked = Clock::now(); }};
  if (is_served()) return true;
  if (turn_ == job->reader)
    throw std::logic_error("a backend must not use the model that it serves");

  if (job->slot < 0 && !job->place) queue_[job->place = ++places_] = job;
  admit();
  if (!admitted_.wait_for(lock, kLongestWait, [&] { return is_served() || job->slot >= 0; }) ||
      !turn_ended_.wait_for(lock, kLongestWait, [&] { return is_served() || !turn_; }))
    return false;
  if (is_served() || job->slot < 0) return is_served();

  Jobs jobs;
  for (const auto& holder : slots_)
    if (holder && wants_work(*holder)) jobs.push_back(holder);
  std::vector<std::pair<Job*, RoundResult>> results;
  {
    const Turn turn(*this, lock);
    results = work(jobs);
  }
  for (auto& [receiver, result] : results) {
    receiver->done = result.reason != FinishReason::none;
    receiver->unread.push_back(std::move(result));
  }
  admit();
  return is_served();
}

std::optional<RoundResult> Scheduler::next(const std::shared_ptr<Job>& job) {
  while (!advance(job)) continue;
  const Lock lock(*this);
  if (job->request.cancelled) return std::nullopt;
  RoundResult result = std::move(job->unread.front());
  job->unread.pop_front();
  return result;
}

std::vector<std::pair<Job*, RoundResult>> Scheduler::work(const Jobs& jobs) {
  std::vector<Job*> ready, unready;
  for (const auto& job : jobs) (loop_.is_ready(*job) ? ready : unready).push_back(job.get());
  prefilled_last_ = !unready.empty() && (ready.empty() || !prefilled_last_);

  std::vector<std::pair<Job*, RoundResult>> results;
  if (prefilled_last_) {
    // Prompts take turns too, so a short one is not held up by a long one.
    Job* job = *std::min_element(unready.begin(), unready.end(), [](Job* a, Job* b) {
      return a->last_prefilled < b->last_prefilled;
    });
    job->last_prefilled = ++chunks_;
    if (auto result = loop_.prefill(*job)) results.emplace_back(job, std::move(*result));
  } else if (!ready.empty()) {
    auto rounds = loop_.round(ready);
    for (std::size_t index = 0; index < ready.size(); ++index)
      if (rounds[index]) results.emplace_back(ready[index], std::move(*rounds[index]));
  }
  return results;
}

void Scheduler::cancel(Job& job) {
  const Lock lock(*this, /*is_required=*/false);
  job.request.cancelled = true;
  if (!lock) return;
  queue_.erase(std::exchange(job.place, 0));
  admit();
  admitted_.notify_all();
  turn_ended_.notify_all();
}

int Scheduler::free_slots() {
  const Lock lock(*this);
  return std::max(0, spare_slots());
}

int Scheduler::waiting() {
  const Lock lock(*this);
  return std::max(0, -spare_slots());
}

std::vector<float> Scheduler::logits(const std::string& role, const Request& request,
                                     const Tree& tree) {
  Lock lock(*this);
  turn_ended_.wait(lock, [&] { return !turn_; });
  auto slot = best_free_slot(request);
  if (!slot) slot = least_wanted_slot([](const Job&) { return true; });
  give(*slot, nullptr);
  const AtExit leave{[&] { admit(); }};
  const Turn turn(*this, lock);
  return loop_.logits(role, *slot, request, tree);
}

bool Scheduler::is_free(int slot) const {
  return !slots_[slot] || slots_[slot]->done || slots_[slot]->request.cancelled;
}

int Scheduler::spare_slots() const {
  int count = -static_cast<int>(queue_.size());
  for (int slot = 0; slot < static_cast<int>(slots_.size()); ++slot) count += is_free(slot);
  return count;
}

void Scheduler::admit() {
  if (turn_) return;
  const auto now = Clock::now();
  for (auto entry = queue_.begin(); entry != queue_.end();) {
    const std::shared_ptr<Job> job = entry++->second;
    if (!job) continue;
    auto slot = best_free_slot(job->request);
    // A holder that this job's own thread reads cannot go on while the thread waits.
    if (!slot && job->is_asking)
      slot = least_wanted_slot([&](const Job& holder) {
        return !holder.is_asking &&
               (holder.reader == job->reader || now - holder.last_asked > kPatience);
      });
    if (!slot) continue;
    queue_.erase(std::exchange(job->place, 0));
    job->last_asked = now;
    give(*slot, job);
    admitted_.notify_all();
  }
}

std::optional<int> Scheduler::best_free_slot(const Request& request) const {
  const bool has_empty = std::count(slots_.begin(), slots_.end(), nullptr) > 0;
  std::optional<int> best;
  std::pair<int, Clock::duration> most;
  for (int slot = 0; slot < static_cast<int>(slots_.size()); ++slot) {
    if (!is_free(slot)) continue;
    const Job* last = slots_[slot].get();
    int shared = loop_.shared_with(slot, request);
    if (has_empty && last && 2 * shared < last->request.prompt_size) shared = 0;
    const std::pair merit(shared, last ? -last->last_asked.time_since_epoch() : Clock::duration());
    if (!best || merit > most) best = slot, most = merit;
  }
  return best;
}

std::optional<int> Scheduler::least_wanted_slot(
    const std::function<bool(const Job&)>& may_lose) const {
  std::optional<int> least;
  for (int slot = 0; slot < static_cast<int>(slots_.size()); ++slot)
    if (may_lose(*slots_[slot]) &&
        (!least || slots_[slot]->last_asked < slots_[*least]->last_asked))
      least = slot;
  return least;
}

void Scheduler::give(int slot, std::shared_ptr<Job> job) {
  if (slots_[slot]) slots_[slot]->slot = -1;
  slots_[slot] = std::move(job);
  if (!slots_[slot]) return;
  slots_[slot]->slot = slot;
  loop_.begin(*slots_[slot]);
}

}  // namespace ssdc
