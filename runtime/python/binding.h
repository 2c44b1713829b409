// What the parts of ssdc_runtime._core share.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>
#include <unistd.h>

#include "ssdc/backend.h"

namespace ssdc {

namespace nb = nanobind;
using namespace nb::literals;

// An exiting Python ends a daemon thread that asks for the GIL by unwinding its stack, which would
// abort the process in our frames. Such a thread stays here instead.
[[noreturn]] inline void wait_for_exit() {
  while (true) pause();
}

class WithoutGil {
 public:
  ~WithoutGil() {
    try {
      PyEval_RestoreThread(state_);
    } catch (...) {
      wait_for_exit();
    }
  }

 private:
  PyThreadState* const state_ = PyEval_SaveThread();
};

void bind_backends(nb::module_& module);
void bind_text(nb::module_& module);

}  // namespace ssdc
