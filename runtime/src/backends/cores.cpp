#include "backends/cores.h"

#include "backends/wrapper.h"

#ifdef __linux__
#include <sched.h>
#endif

namespace ssdc {
namespace {

void move_to([[maybe_unused]] const std::vector<int>& cores) {
#ifdef __linux__
  cpu_set_t set;
  CPU_ZERO(&set);
  for (const int core : cores) CPU_SET(core, &set);
  sched_setaffinity(0, sizeof(set), &set);  // if they have been taken away, it runs where it may
#endif
}

class Visit {
 public:
  explicit Visit(const std::vector<int>& cores) { move_to(cores); }
  ~Visit() { move_to(before_); }

 private:
  const std::vector<int> before_ = allowed_cores();
};

class PinnedBackend final : public BackendWrapper {
 public:
  PinnedBackend(std::shared_ptr<Backend> inner, std::vector<int> cores)
      : BackendWrapper(std::move(inner)), cores_(std::move(cores)) {}

  int prepare(const std::vector<Call>& calls) override {
    const Visit visit(cores_);
    return BackendWrapper::prepare(calls);
  }

  void run(int step) override {
    const Visit visit(cores_);
    BackendWrapper::run(step);
  }

 private:
  const std::vector<int> cores_;
};

}  // namespace

std::vector<int> allowed_cores() {
#ifdef __linux__
  cpu_set_t set;
  if (sched_getaffinity(0, sizeof(set), &set) == 0) {
    std::vector<int> cores;
    for (int core = 0; core < CPU_SETSIZE; ++core)
      if (CPU_ISSET(core, &set)) cores.push_back(core);
    return cores;
  }
#endif
  throw std::invalid_argument("draft_device names cores, which this system cannot assign; use cpu");
}

std::shared_ptr<Backend> pinned(std::shared_ptr<Backend> backend, std::vector<int> cores) {
  return std::make_shared<PinnedBackend>(std::move(backend), std::move(cores));
}

}  // namespace ssdc
