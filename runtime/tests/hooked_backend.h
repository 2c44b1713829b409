// An application's own backend: the native one, with a hook before each step.
#pragma once

#include "backends/wrapper.h"

class HookedBackend : public ssdc::BackendWrapper {
 public:
  HookedBackend() : BackendWrapper(ssdc::open_backend("cpu", {1})) {}

  void allocate(const std::string& buffer, std::size_t size) override {
    ++loading_calls;
    BackendWrapper::allocate(buffer, size);
  }
  int prepare(const std::vector<ssdc::Call>& calls) override {
    ++loading_calls;
    return BackendWrapper::prepare(calls);
  }
  void run(int step) override {
    ++runs;  // unguarded, so that ThreadSanitizer sees two threads in one backend
    before_run();
    BackendWrapper::run(step);
  }

  int loading_calls = 0;
  int runs = 0;
  std::function<void()> before_run = [] {};
};
