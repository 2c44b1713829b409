// An application's own backend: the native one, with a hook before each step.
#pragma once

#include "ssdc/backend.h"

class HookedBackend : public ssdc::Backend {
 public:
  void allocate(const std::string& buffer, std::size_t size) override {
    ++loading_calls;
    inner_->allocate(buffer, size);
  }
  int prepare(const std::vector<ssdc::Call>& calls) override {
    ++loading_calls;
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
    ++runs;  // unguarded, so that ThreadSanitizer sees two threads in one backend
    before_run();
    inner_->run(step);
  }

  int loading_calls = 0;
  int runs = 0;
  std::function<void()> before_run = [] {};

 private:
  const std::shared_ptr<ssdc::Backend> inner_ = ssdc::open_backend("cpu", {1});
};
