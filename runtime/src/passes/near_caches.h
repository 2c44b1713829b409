// The caches of layers with a sliding window, which hold only the rows from some base on.
#pragma once

#include "passes/memory.h"

namespace ssdc {

// The graphs subtract the base from every row that they are given. When the caches fill, their last
// rows slide to the start.
class NearCaches final : public Memory {
 public:
  NearCaches(Executor& executor, const NearSpec& spec, std::string scope, Cache& cache, int depth)
      : executor_(executor),
        spec_(spec),
        scope_(std::move(scope)),
        caches_(in_scope(spec.caches, scope_)),
        cache_(cache),
        depth_(depth) {}

  void before(const Pass& pass, int span) override {
    if (pass.start == 0) move_base(0);
    const int most_held = pass.start + std::max(pass.settled, depth_ + 1);
    if (pass.start == cache_.held() && most_held - base_ > spec_.limit) {
      const int base = pass.start - spec_.kept;
      executor_.write(names::SHIFT.format(scope_), std::vector{base - base_});
      executor_.run(executor_.find(names::SLIDE.format(scope_)));
      append(0, spec_.kept);
      move_base(base);
    }
    if (pass.start + span - base_ > spec_.capacity)
      throw BundleError("the near caches are too short for the manifest's steps");
  }

  void after(const Pass& pass) override {
    append(pass.start - base_, static_cast<int>(pass.entries.size()));
  }
  void after_compacting(int destination, int count) override { append(destination - base_, count); }

  bool has_room(int count, int padding) const override {
    return cache_.end() + count + padding - base_ <= spec_.capacity;
  }

  void zero() override {
    for (const std::string& name : caches_) executor_.zero(name);
  }

  void copy(const Memory& lender) override {
    const auto& other = static_cast<const NearCaches&>(lender);
    for (const std::string& name : caches_) executor_.copy_start(name, twin_in(other.scope_, name));
    move_base(other.base_);
  }

 private:
  void move_base(int base) {
    executor_.write(names::BASE.format(scope_), std::vector{base});
    base_ = base;
    cache_.floor = base ? base + spec_.reach : 0;
  }

  void append(int row, int count) {
    for (const std::string& name : caches_) executor_.append(name, spec_.capacity, row, count);
  }

  Executor& executor_;
  const NearSpec spec_;
  const std::string scope_;
  const std::vector<std::string> caches_;
  Cache& cache_;
  const int depth_;
  int base_ = 0;
};

}  // namespace ssdc
