// A Python function as a request's `MaskFunction`.
#pragma once

#include "python_side.h"

namespace ssdc {

// The core drops its functions and its errors while it holds locks that a thread with the GIL may
// be waiting for. So it is given no Python object: they stay here, with the session.
class PythonMask {
 public:
  explicit PythonMask(nb::object function) : state_(std::make_shared<State>()) {
    state_->function = std::move(function);
  }
  PythonMask(const PythonMask&) = delete;
  ~PythonMask() { *state_ = {}; }

  MaskFunction for_core(int vocabulary) const {
    if (!state_->function.is_valid()) return {};
    const Py_ssize_t size = (vocabulary + 31) / 32 * 4;
    return [state = state_, size](const auto& output, std::size_t kept, std::uint32_t* allowed) {
      with_gil([&] { ask(*state, output, kept, reinterpret_cast<char*>(allowed), size); });
    };
  }

  // Runs a call of the core's, and raises what the function raised in place of its stand-in.
  template <class Action>
  auto rethrowing(const Action& action) const {
    try {
      return action();
    } catch (const Failure&) {
      raise(state_->error);
    }
  }

  // Ctrl-C belongs to the thread that it came in, whichever request's function was running.
  static void raise_interrupt() {
    if (interrupt_) raise(nb::steal(std::exchange(interrupt_, nullptr)));
  }

 private:
  struct State {
    nb::object function, error;
  };
  struct Failure : std::exception {};

  static void ask(State& state, const std::vector<Token>& output, std::size_t kept, char* allowed,
                  Py_ssize_t size) {
    while (true) {
      const nb::object function = state.function;
      if (!function.is_valid()) throw Failure();  // the session is gone
      const auto view = nb::steal(PyMemoryView_FromMemory(allowed, size, PyBUF_WRITE));
      try {
        function(kept, std::vector(output.begin() + kept, output.end()), view);
        return;
      } catch (const nb::python_error& error) {
        PyException_SetTraceback(error.value().ptr(), Py_None);  // its frames hold the view
        if (error.matches(PyExc_Exception) || interrupt_) {
          if (state.function.is_valid()) state.error = nb::borrow(error.value());
          throw Failure();
        }
        interrupt_ = error.value().inc_ref().ptr();
        std::memset(allowed, 0xff, size);
        kept = 0;
      }
    }
  }

  [[noreturn]] static void raise(const nb::object& error) {
    PyErr_SetObject(error.type().ptr(), error.ptr());
    throw nb::python_error();
  }

  static inline thread_local PyObject* interrupt_ = nullptr;
  const std::shared_ptr<State> state_;
};

}  // namespace ssdc
