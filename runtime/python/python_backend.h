// A backend written in Python, as the loop sees it. ssdc_runtime.backends.Backend is the other
// side.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstring>

#include "ssdc/backend.h"

namespace ssdc {

namespace nb = nanobind;

// The loop runs without the GIL, so each call takes it.
class PythonBackend : public Backend {
 public:
  explicit PythonBackend(nb::object backend) : backend_(std::move(backend)) {}

  ~PythonBackend() override {
    const nb::gil_scoped_acquire gil;
    backend_.reset();
  }

  void allocate(const std::string& buffer, std::size_t size) override {
    call("allocate", buffer, size);
  }

  int prepare(const std::vector<Call>& calls) override {
    const nb::gil_scoped_acquire gil;
    return nb::cast<int>(backend_.attr("prepare")(nb::cast(calls, nb::rv_policy::copy)));
  }

  void write(const std::string& buffer, std::size_t offset, const void* data,
             std::size_t size) override {
    const nb::gil_scoped_acquire gil;
    backend_.attr("write")(buffer, offset, nb::bytes(data, size));
  }

  void read(const std::string& buffer, std::size_t offset, void* data, std::size_t size) override {
    const nb::gil_scoped_acquire gil;
    const auto bytes = nb::cast<nb::bytes>(backend_.attr("read")(buffer, offset, size));
    if (bytes.size() != size) throw std::runtime_error("a backend read the wrong number of bytes");
    std::memcpy(data, bytes.data(), size);
  }

  void copy(const std::string& to, std::size_t to_offset, const std::string& from,
            std::size_t from_offset, std::size_t size) override {
    call("copy", to, to_offset, from, from_offset, size);
  }

  void zero(const std::string& buffer) override { call("zero", buffer); }
  void run(int step) override { call("run", step); }

 private:
  template <class... Arguments>
  void call(const char* method, const Arguments&... arguments) {
    const nb::gil_scoped_acquire gil;
    backend_.attr(method)(arguments...);
  }

  nb::object backend_;
};

}  // namespace ssdc
