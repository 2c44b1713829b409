#include "backends/cores.h"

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

class PinnedBackend final : public Backend {
 public:
  PinnedBackend(std::shared_ptr<Backend> inner, std::vector<int> cores)
      : inner_(std::move(inner)), cores_(std::move(cores)) {}

  void allocate(const std::string& buffer, std::size_t size) override {
    inner_->allocate(buffer, size);
  }

  int prepare(const std::vector<Call>& calls) override {
    const Visit visit(cores_);
    return inner_->prepare(calls);
  }

  void write(const std::string& buffer, std::size_t offset, const void* data,
             std::size_t size) override {
    inner_->write(buffer, offset, data, size);
  }

  void read(const std::string& buffer, std::size_t offset, void* data, std::size_t size) override {
    inner_->read(buffer, offset, data, size);
  }

  void copy(const std::string& to, std::size_t to_offset, const std::string& from,
            std::size_t from_offset, std::size_t size) override {
    inner_->copy(to, to_offset, from, from_offset, size);
  }

  void zero(const std::string& buffer) override { inner_->zero(buffer); }

  void run(int step) override {
    const Visit visit(cores_);
    inner_->run(step);
  }

 private:
  const std::shared_ptr<Backend> inner_;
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
