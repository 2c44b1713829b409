// A backend that computes nothing, and holds the loop to its promises about names and ranges.
#pragma once

#include <algorithm>
#include <map>

#include "bundle/manifest.h"

// Not a std::exception, so that no test can mistake it for an error that it expects.
struct BrokenPromise {};

class StrictBackend : public ssdc::Backend {
 public:
  void allocate(const std::string& buffer, std::size_t size) override {
    if (size == 0 || !sizes.emplace(buffer, size).second) throw BrokenPromise{};
  }

  int prepare(const std::vector<ssdc::Call>& calls) override {
    for (const ssdc::Call& call : calls)
      for (const auto* bindings : {&call.inputs, &call.outputs})
        for (const ssdc::Binding& binding : *bindings)
          check(binding.buffer, 0, ssdc::tensor_size(binding.dtype, binding.shape));
    return steps_++;
  }

  void write(const std::string& buffer, std::size_t offset, const void*,
             std::size_t size) override {
    check(buffer, offset, size);
    log.push_back("write " + buffer);
  }

  void read(const std::string& buffer, std::size_t offset, void* data, std::size_t size) override {
    check(buffer, offset, size);
    std::fill_n(static_cast<char*>(data), size, 0);
    log.push_back("read " + buffer);
  }

  void copy(const std::string& to, std::size_t to_offset, const std::string& from,
            std::size_t from_offset, std::size_t size) override {
    check(to, to_offset, size);
    check(from, from_offset, size);
    if (to == from) throw BrokenPromise{};
  }

  void zero(const std::string& buffer) override { check(buffer, 0, 0); }

  void run(int step) override {
    if (step < 0 || step >= steps_) throw BrokenPromise{};
    log.push_back("run");
  }

  std::map<std::string, std::size_t> sizes;
  std::vector<std::string> log;

 private:
  void check(const std::string& buffer, std::size_t offset, std::size_t size) const {
    if (!sizes.count(buffer) || offset > sizes.at(buffer) || size > sizes.at(buffer) - offset)
      throw BrokenPromise{};
  }

  int steps_ = 0;
};
