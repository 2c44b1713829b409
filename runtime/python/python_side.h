// Python's backends and its TensorRT, as the core sees them.
#pragma once

#include <cstring>
#include <utility>

#include "backends/tensorrt.h"
#include "binding.h"

namespace ssdc {

inline nb::handle device_error;  // the Python class

// Runs Python code from any thread. Its DeviceError becomes ours, so that the core can act on it.
inline void with_gil(const std::function<void()>& action) {
  if (!Py_IsInitialized()) throw std::runtime_error("Python is exiting");
  std::exception_ptr failure;
  try {
    const PyGILState_STATE state = PyGILState_Ensure();
    try {
      action();
    } catch (const nb::python_error& error) {
      failure = error.type().is(device_error)
                    ? std::make_exception_ptr(DeviceError(nb::str(error.value()).c_str()))
                    : std::current_exception();
    } catch (const std::exception&) {
      failure = std::current_exception();
    }
    PyGILState_Release(state);
  } catch (...) {
    wait_for_exit();
  }
  if (failure) std::rethrow_exception(failure);
}

// A Python object, for code that runs without the GIL.
class Remote {
 public:
  explicit Remote(nb::object object) : object_(object.release()) {}
  Remote(const Remote&) = delete;
  ~Remote() {
    if (Py_IsInitialized()) with_gil([&] { object_.dec_ref(); });
  }

  // Calls `action(object)`.
  template <class Action>
  void use(const Action& action) const {
    with_gil([&] { action(object_); });
  }

  template <class Result = void, class... Arguments>
  Result call(const char* method, Arguments... arguments) const {
    std::optional<std::conditional_t<std::is_void_v<Result>, nb::handle, Result>> result;
    use([&](nb::handle object) {
      result.emplace(nb::cast<typename decltype(result)::value_type>(
          object.attr(method)(nb::cast(std::move(arguments))...)));
    });
    return static_cast<Result>(*result);
  }

 private:
  const nb::handle object_;
};

inline nb::bytes to_bytes(const std::string& text) { return nb::bytes(text.data(), text.size()); }

inline std::string from_buffer(nb::handle buffer) {
  const nb::bytes bytes(buffer);
  return {bytes.c_str(), bytes.size()};
}

// ssdc_runtime.backends.Backend is the other side.
class PythonBackend final : public Backend, Remote {
 public:
  using Remote::Remote;

  void allocate(const std::string& buffer, std::size_t size) override {
    call("allocate", buffer, size);
  }
  int prepare(const std::vector<Call>& calls) override { return call<int>("prepare", calls); }

  std::vector<std::string> finish_loading() override {
    bool has_it = false;
    use([&](nb::handle backend) { has_it = nb::hasattr(backend, "finish_loading"); });
    return has_it ? call<std::vector<std::string>>("finish_loading") : Backend::finish_loading();
  }

  void write(const std::string& buffer, std::size_t offset, const void* data,
             std::size_t size) override {
    use([&](nb::handle backend) { backend.attr("write")(buffer, offset, nb::bytes(data, size)); });
  }

  void read(const std::string& buffer, std::size_t offset, void* data, std::size_t size) override {
    use([&](nb::handle backend) {
      const auto bytes = nb::cast<nb::bytes>(backend.attr("read")(buffer, offset, size));
      if (bytes.size() != size)
        throw std::runtime_error("a backend read the wrong number of bytes");
      std::memcpy(data, bytes.data(), size);
    });
  }

  void copy(const std::string& to, std::size_t to_offset, const std::string& from,
            std::size_t from_offset, std::size_t size) override {
    call("copy", to, to_offset, from, from_offset, size);
  }

  void zero(const std::string& buffer) override { call("zero", buffer); }
  void run(int step) override { call("run", step); }
};

// ssdc_runtime.backends.tensorrt.Adapter is the other side.
class PythonTensorRt final : public TensorRt, Remote {
 public:
  using Remote::Remote;

  std::string version() const override { return call<std::string>("version"); }
  std::size_t load(const std::filesystem::path& engine) override {
    return call<std::size_t>("load", engine);
  }

  std::vector<EngineTensor> add_context(const Call& graph, Address stream,
                                        const std::string& saved) override {
    std::vector<EngineTensor> tensors;
    use([&](nb::handle adapter) {
      const nb::bytes kernels = to_bytes(std::exchange(has_kernels_, true) ? "" : saved);
      tensors =
          nb::cast<decltype(tensors)>(adapter.attr("add_context")(Call(graph), stream, kernels));
    });
    return tensors;
  }

  void bind(int context, const std::map<std::string, Address>& tensors, Address activations,
            std::size_t activation_bytes) override {
    call("bind", context, tensors, activations, activation_bytes);
  }

  void enqueue(int context, Address stream) override { call("enqueue", context, stream); }

  std::string kernels() override {
    std::string content;
    use([&](nb::handle adapter) { content = from_buffer(adapter.attr("kernels")()); });
    return content;
  }

 private:
  bool has_kernels_ = false;
};

}  // namespace ssdc
