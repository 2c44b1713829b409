#include "scheduler.h"

namespace ssdc {
namespace {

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

// The right to run the loop. The mutex is released meanwhile.
class Scheduler::Turn {
 public:
  Turn(Scheduler& scheduler, std::unique_lock<std::mutex>& lock)
      : scheduler_(scheduler), lock_(lock) {
    scheduler_.turn_taken_ = true;
    lock_.unlock();
  }

  ~Turn() {
    lock_.lock();
    scheduler_.turn_taken_ = false;
    scheduler_.changed_.notify_all();
  }

 private:
  Scheduler& scheduler_;
  std::unique_lock<std::mutex>& lock_;
};

Scheduler::Scheduler(const Manifest& manifest, const BackendFactory& backends)
    : loop_(manifest, backends), slots_(manifest.slots) {}

std::optional<Delivery> Scheduler::next(const std::shared_ptr<Job>& job) {
  std::unique_lock lock(mutex_);
  job->last_asked = ++clock_;
  waiting_.push_back(job);
  const AtExit leave{[&] { waiting_.erase(std::find(waiting_.begin(), waiting_.end(), job)); }};
  const auto is_served = [&] { return job->request.cancelled || !job->unread.empty(); };

  while (true) {
    changed_.wait(lock, [&] { return is_served() || !turn_taken_; });
    if (is_served()) break;
    for (const auto& other : waiting_)
      if (other->slot < 0 && wants_work(*other))
        if (const auto slot = best_free_slot(other->request)) give(*slot, other);
    if (job->slot < 0) give(least_wanted_slot(), job);

    Jobs jobs;
    for (const auto& holder : slots_)
      if (holder && wants_work(*holder)) jobs.push_back(holder);
    std::vector<std::pair<Job*, Delivery>> deliveries;
    {
      const Turn turn(*this, lock);
      deliveries = work(jobs);
    }
    for (auto& [receiver, delivery] : deliveries) {
      receiver->done = delivery.reason != FinishReason::none;
      receiver->unread.push_back(std::move(delivery));
    }
  }
  if (job->request.cancelled) return std::nullopt;
  Delivery delivery = std::move(job->unread.front());
  job->unread.pop_front();
  return delivery;
}

std::vector<std::pair<Job*, Delivery>> Scheduler::work(const Jobs& jobs) {
  std::vector<Job*> ready, unready;
  for (const auto& job : jobs) (loop_.is_ready(*job) ? ready : unready).push_back(job.get());
  prefilled_last_ = !unready.empty() && (ready.empty() || !prefilled_last_);

  std::vector<std::pair<Job*, Delivery>> deliveries;
  if (prefilled_last_) {
    // Prompts take turns too, so a short one is not held up by a long one.
    Job* job = *std::min_element(unready.begin(), unready.end(), [](Job* a, Job* b) {
      return a->last_prefilled < b->last_prefilled;
    });
    job->last_prefilled = ++chunks_;
    if (auto delivery = loop_.prefill(*job)) deliveries.emplace_back(job, std::move(*delivery));
  } else if (!ready.empty()) {
    auto results = loop_.round(ready);
    for (std::size_t index = 0; index < ready.size(); ++index)
      if (results[index]) deliveries.emplace_back(ready[index], std::move(*results[index]));
  }
  return deliveries;
}

void Scheduler::cancel(Job& job) {
  const std::lock_guard lock(mutex_);
  job.request.cancelled = true;
  changed_.notify_all();
}

int Scheduler::free_slots() {
  const std::lock_guard lock(mutex_);
  int count = 0;
  for (int slot = 0; slot < static_cast<int>(slots_.size()); ++slot) count += is_free(slot);
  return count;
}

std::vector<float> Scheduler::logits(const std::string& role, const Request& request,
                                     const Tree& tree) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return !turn_taken_; });
  const int slot = best_free_slot(request).value_or(least_wanted_slot());
  give(slot, nullptr);
  const Turn turn(*this, lock);
  return loop_.logits(role, slot, request, tree);
}

bool Scheduler::is_free(int slot) const {
  return !slots_[slot] || slots_[slot]->done || slots_[slot]->request.cancelled;
}

std::optional<int> Scheduler::best_free_slot(const Request& request) const {
  const bool has_empty = std::count(slots_.begin(), slots_.end(), nullptr) > 0;
  std::optional<int> best;
  std::pair<int, std::uint64_t> most;
  for (int slot = 0; slot < static_cast<int>(slots_.size()); ++slot) {
    if (!is_free(slot)) continue;
    int shared = loop_.shared_with(slot, request);
    if (has_empty && slots_[slot] && 2 * shared < slots_[slot]->request.prompt_size) shared = 0;
    const std::pair merit(shared, clock_ - last_asked(slot));
    if (!best || merit > most) best = slot, most = merit;
  }
  return best;
}

int Scheduler::least_wanted_slot() const {
  int least = 0;
  for (int slot = 1; slot < static_cast<int>(slots_.size()); ++slot)
    if (last_asked(slot) < last_asked(least)) least = slot;
  return least;
}

std::uint64_t Scheduler::last_asked(int slot) const {
  return slots_[slot] ? slots_[slot]->last_asked : 0;
}

void Scheduler::give(int slot, std::shared_ptr<Job> job) {
  if (slots_[slot]) slots_[slot]->slot = -1;
  slots_[slot] = std::move(job);
  if (!slots_[slot]) return;
  slots_[slot]->slot = slot;
  loop_.begin(*slots_[slot]);
}

}  // namespace ssdc
