// The threads that the kernels share.
#pragma once

#include <cstddef>
#include <memory>

namespace ssdc::kernels {

// A graph runs between `lock` and `unlock`, and its kernels then share their work with the pool.
// Graphs take turns with it. Its threads start when they are first needed, with the caller's
// affinity. They spin briefly after a task, since the next is usually microseconds away, and then
// sleep. The child of a `fork` gets threads of its own.
class ThreadPool {
 public:
  // `threads` counts the caller. 0 is one for each physical core that the process may use.
  explicit ThreadPool(int threads);
  ~ThreadPool();

  int size() const { return size_; }
  void lock();
  void unlock();

  class Team;

 private:
  void forget_parents_threads();

  const int size_;
  std::unique_ptr<Team> team_;
};

// Of the pool that the calling thread has locked, or 1.
int available_threads();

// Tells that pool what the next job is likely to read, an equal run for each thread. Threads
// that wait for it fetch the starts of theirs, so that memory is not idle between two products.
void expect_to_read(const void* data, std::size_t bytes);

using Task = void (*)(const void* context, int index);
void run_tasks(int count, double nanoseconds, Task task, const void* context);

// Calls `task(index)` once for each index below `count`. Each thread starts on a run of consecutive
// indices. `nanoseconds` is a rough time for them all, and little work is not shared.
template <class Function>
void parallel_for(int count, double nanoseconds, const Function& task) {
  const Task call = [](const void* context, int index) {
    (*static_cast<const Function*>(context))(index);
  };
  run_tasks(count, nanoseconds, call, &task);
}

}  // namespace ssdc::kernels
