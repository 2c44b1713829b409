#include "kernels/thread_pool.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <fstream>
#include <mutex>
#include <set>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#ifdef __linux__
#include <sched.h>
#endif

namespace ssdc::kernels {
namespace {

constexpr double kLeastSharedNanoseconds = 3000;
constexpr std::size_t kMostFetched = 512 << 10;  // which must stay in a core's own cache
constexpr std::chrono::microseconds kSpin{1000};

int physical_cores() {
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) == 0) {
    std::set<std::string> cores;
    for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
      if (!CPU_ISSET(cpu, &allowed)) continue;
      std::string siblings = std::to_string(cpu);
      std::ifstream("/sys/devices/system/cpu/cpu" + siblings + "/topology/thread_siblings_list") >>
          siblings;
      cores.insert(siblings);
    }
    return static_cast<int>(cores.size());
  }
#endif
  return static_cast<int>(std::max(1u, std::thread::hardware_concurrency()));
}

// False if `is_over` is still false after a few microseconds. The core is then offered to others,
// in case the thread that is being waited for needs it.
template <class Condition>
bool spin(const Condition& is_over) {
  for (int count = 0; count < 256; ++count) {
    if (is_over()) return true;
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("isb");
#endif
  }
  std::this_thread::yield();
  return false;
}

thread_local ThreadPool::Team* entered = nullptr;

}  // namespace

// The tasks that one thread has left. It takes them from the front, and others from the back.
class alignas(128) Share {
 public:
  void assign(std::uint64_t front, std::uint64_t back) {
    ends_.store(back << 32 | front, std::memory_order_release);
  }

  // -1 if there is none.
  int take(bool from_front) {
    std::uint64_t ends = ends_.load(std::memory_order_relaxed);
    while (true) {
      const auto front = static_cast<int>(ends & 0xFFFFFFFF), back = static_cast<int>(ends >> 32);
      if (front >= back) return -1;
      const std::uint64_t left = from_front ? ends + 1 : ends - (std::uint64_t{1} << 32);
      if (ends_.compare_exchange_weak(ends, left, std::memory_order_acquire))
        return from_front ? front : back - 1;
    }
  }

 private:
  std::atomic<std::uint64_t> ends_{0};
};

class ThreadPool::Team {
 public:
  explicit Team(int threads) : size(threads), shares_(threads) {}

  ~Team() {
    stopping_ = true;
    announce();
    for (std::thread& worker : workers_) worker.join();
  }

  // It waits for tasks and not for threads, so one that is asleep or held up delays nothing.
  void run(int count, Task task, const void* context) {
    for (int self = static_cast<int>(workers_.size()) + 1; self < size; ++self)
      workers_.emplace_back([this, self] { serve(self); });
    task_ = task;
    context_ = context;
    unfinished_.store(count, std::memory_order_relaxed);
    const auto end = [&](std::uint64_t threads) { return (threads * count + size - 1) / size; };
    for (int self = 0; self < size; ++self) shares_[self].assign(end(self), end(self + 1));
    announce();
    work(0);
    while (!spin([&] { return unfinished_.load(std::memory_order_acquire) == 0; })) continue;
    if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
  }

  const int size;
  const pid_t process = getpid();
  std::mutex turn;
  // Only a hint, so the two need not agree.
  std::atomic<std::uintptr_t> expected{0};
  std::atomic<std::size_t> expected_bytes{0};

 private:
  void announce() {
    ++jobs_;
    if (sleepers_ == 0) return;
    const std::lock_guard lock(mutex_);
    wake_.notify_all();
  }

  void serve(int self) {
    std::uintptr_t run = 0, next = 0, end = 0;  // of what is being fetched
    for (std::uint64_t seen = 0;;) {
      const auto has_news = [&] { return jobs_ != seen; };
      const std::size_t share = expected_bytes.load(std::memory_order_relaxed) / size;
      if (const auto start = expected.load(std::memory_order_relaxed) + self * share; start != run)
        run = next = start, end = start + std::min(share, kMostFetched);
      for (; next < end && !has_news(); next += 64)
        __builtin_prefetch(reinterpret_cast<const void*>(next), 0, 2);

      const auto bedtime = std::chrono::steady_clock::now() + kSpin;
      while (!spin(has_news)) {
        if (std::chrono::steady_clock::now() < bedtime) continue;
        std::unique_lock lock(mutex_);
        ++sleepers_;
        wake_.wait(lock, has_news);
        --sleepers_;
      }
      seen = jobs_;
      if (stopping_) return;
      work(self);
    }
  }

  // `task_` is read only while a task is held, and until then its job cannot end.
  void work(int self) {
    int done = 0;
    for (int other = 0; other < size; ++other)
      for (int index; (index = shares_[(self + other) % size].take(other == 0)) >= 0; ++done) {
        try {
          task_(context_, index);
        } catch (...) {
          const std::lock_guard lock(mutex_);
          error_ = std::current_exception();
        }
      }
    if (done > 0) unfinished_.fetch_sub(done, std::memory_order_release);
  }

  std::vector<Share> shares_;
  std::vector<std::thread> workers_;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::exception_ptr error_;
  Task task_ = nullptr;
  const void* context_ = nullptr;
  alignas(128) std::atomic<std::uint64_t> jobs_{0};
  std::atomic<int> sleepers_{0};
  std::atomic<bool> stopping_{false};
  alignas(128) std::atomic<int> unfinished_{0};
};

ThreadPool::ThreadPool(int threads)
    : size_(threads > 0 ? threads : physical_cores()), team_(std::make_unique<Team>(size_)) {}

ThreadPool::~ThreadPool() { forget_parents_threads(); }

void ThreadPool::lock() {
  if (size_ == 1) return;
  forget_parents_threads();
  team_->turn.lock();
  entered = team_.get();
}

void ThreadPool::unlock() {
  if (Team* team = std::exchange(entered, nullptr)) team->turn.unlock();
}

void ThreadPool::forget_parents_threads() {
  if (team_->process == getpid()) return;
  static_cast<void>(team_.release());  // they do not exist here, and may have held its locks
  team_ = std::make_unique<Team>(size_);
}

int available_threads() { return entered ? entered->size : 1; }

void expect_to_read(const void* data, std::size_t bytes) {
  if (!entered) return;
  entered->expected.store(reinterpret_cast<std::uintptr_t>(data), std::memory_order_relaxed);
  entered->expected_bytes.store(bytes, std::memory_order_relaxed);
}

void run_tasks(int count, double nanoseconds, Task task, const void* context) {
  if (entered && count > 1 && nanoseconds >= kLeastSharedNanoseconds)
    return entered->run(count, task, context);
  for (int index = 0; index < count; ++index) task(context, index);
}

}  // namespace ssdc::kernels
