// A base for backends that add something to another.
#pragma once

#include "ssdc/backend.h"

namespace ssdc {

class BackendWrapper : public Backend {
 public:
  explicit BackendWrapper(std::shared_ptr<Backend> inner) : inner_(std::move(inner)) {}

  void allocate(const std::string& buffer, std::size_t size) override {
    inner_->allocate(buffer, size);
  }
  int prepare(const std::vector<Call>& calls) override { return inner_->prepare(calls); }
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
  void run(int step) override { inner_->run(step); }

 private:
  const std::shared_ptr<Backend> inner_;
};

}  // namespace ssdc
