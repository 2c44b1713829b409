// Native backends as Python sees them, and Python's backends and TensorRT as the core sees them.
#include <cstring>
#include <utility>

#include "backends/cpu.h"
#include "backends/kernel_cache.h"
#include "backends/placements.h"
#include "binding.h"

namespace ssdc {
namespace {

using Address = CudaDriver::Address;
using Path = std::filesystem::path;
using NoGil = nb::call_guard<WithoutGil>;

nb::handle device_error;  // the Python class

// Runs Python code from any thread. Its DeviceError becomes ours, so that the core can act on it.
void with_gil(const std::function<void()>& action) {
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
    std::conditional_t<std::is_void_v<Result>, bool, Result> result{};
    use([&](nb::handle object) {
      const nb::object returned = object.attr(method)(nb::cast(std::move(arguments))...);
      if constexpr (!std::is_void_v<Result>) result = nb::cast<Result>(returned);
    });
    return static_cast<Result>(result);
  }

 private:
  const nb::handle object_;
};

nb::bytes to_bytes(const std::string& text) { return nb::bytes(text.data(), text.size()); }

std::string from_buffer(nb::handle buffer) {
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
  std::size_t load(const Path& engine) override { return call<std::size_t>("load", engine); }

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

// Python's classes start from one of these, which the functions below make.
struct NativeBackend {
  std::shared_ptr<Backend> backend;
};

struct GpuBackend : NativeBackend {
  CudaBackend& device() const { return static_cast<CudaBackend&>(*backend); }
};

struct PythonLibrary {
  Library library;
};

struct PythonDriver {
  Driver driver;
};

constexpr const char* kOperations[] = {"allocate", "prepare", "finish_loading", "write",
                                       "read",     "copy",    "zero",           "run"};

template <class Result, class... Parameters>
auto forward(Result (Backend::*method)(Parameters...)) {
  return [method](NativeBackend& self, Parameters... arguments) {
    return (*self.backend.*method)(arguments...);
  };
}

void bind_calls(nb::module_& module) {
  nb::enum_<DType>(module, "DType")
      .value("fp32", DType::fp32)
      .value("fp16", DType::fp16)
      .value("bf16", DType::bf16)
      .value("int32", DType::int32);
  nb::class_<Binding>(module, "Binding")
      .def(nb::init<std::string, std::string, DType, std::vector<std::int64_t>>(), "tensor"_a,
           "buffer"_a, "dtype"_a, "shape"_a)
      .def_ro("tensor", &Binding::tensor)
      .def_ro("buffer", &Binding::buffer)
      .def_ro("dtype", &Binding::dtype)
      .def_ro("shape", &Binding::shape);
  nb::class_<Call>(module, "Call")
      .def(nb::init<std::string, Path, Path, int, std::vector<Binding>, std::vector<Binding>,
                    std::string, bool>(),
           "graph"_a, "onnx"_a, "engine"_a, "profile"_a, "inputs"_a, "outputs"_a, "built_by"_a = "",
           "own_kernels"_a = false)
      .def_ro("graph", &Call::graph)
      .def_ro("onnx", &Call::onnx)
      .def_prop_ro("engine",
                   [](const Call& call) {
                     return call.engine.empty() ? std::nullopt : std::optional(call.engine);
                   })
      .def_ro("profile", &Call::profile)
      .def_ro("inputs", &Call::inputs)
      .def_ro("outputs", &Call::outputs)
      .def_ro("own_kernels", &Call::own_kernels);
  nb::class_<EngineTensor>(module, "EngineTensor")
      .def(nb::init<std::string, bool, std::optional<DType>, bool, std::vector<std::int64_t>,
                    std::string>(),
           "name"_a, "is_input"_a, "dtype"_a.none(), "is_on_device"_a, "shape"_a,
           "aliased_input"_a);
}

void bind_libraries(nb::module_& module) {
  nb::class_<PythonLibrary>(module, "Library")
      .def(
          "__init__",
          [](PythonLibrary* self, const Path& path) {
            new (self) PythonLibrary{open_library(path)};
          },
          "path"_a)
      .def(
          "__init__",
          [](PythonLibrary* self, std::function<Address(std::string)> find) {
            new (self) PythonLibrary{
                [find](const char* name) { return reinterpret_cast<void*>(find(name)); }};
          },
          "find_symbol"_a);
  nb::class_<PythonDriver>(module, "CudaDriver")
      .def(
          "__init__",
          [](PythonDriver* self, const PythonLibrary* given) {
            new (self) PythonDriver{given ? std::make_shared<CudaDriver>(given->library)
                                          : open_cuda_driver()};
          },
          "library"_a.none())
      .def(
          "describe",
          [](const PythonDriver& self, int ordinal) {
            const Gpu gpu = self.driver->gpu(ordinal);
            return std::tuple(gpu.name, gpu.capability, gpu.memory);
          },
          "ordinal"_a);
  nb::class_<KernelCacheFile>(module, "KernelCacheFile")
      .def(nb::init<std::string, std::string, std::string>(), "kind"_a, "version"_a, "gpu"_a)
      .def("read", [](const KernelCacheFile& self) { return to_bytes(self.read()); })
      .def(
          "write",
          [](const KernelCacheFile& self, nb::handle content) { self.write(from_buffer(content)); },
          "content"_a);
  module.def("check_precision",
             [](const std::string& precision, const std::string& gpu, int capability) {
               check_precision(precision, {gpu, capability});
             });
}

void bind_native_backends(nb::module_& module) {
  nb::class_<NativeBackend>(module, "NativeBackend")
      .def(nb::init<const NativeBackend&>())
      .def("allocate", forward(&Backend::allocate), "buffer"_a, "size"_a)
      .def("prepare", forward(&Backend::prepare), "calls"_a, NoGil())
      .def("finish_loading", forward(&Backend::finish_loading), NoGil())
      .def(
          "write",
          [](NativeBackend& self, const std::string& buffer, std::size_t offset, nb::handle data) {
            const nb::bytes bytes(data);
            self.backend->write(buffer, offset, bytes.data(), bytes.size());
          },
          "buffer"_a, "offset"_a, "data"_a)
      .def(
          "read",
          [](NativeBackend& self, const std::string& buffer, std::size_t offset, std::size_t size) {
            std::string data(size, '\0');
            WithoutGil(), self.backend->read(buffer, offset, data.data(), size);
            return to_bytes(data);
          },
          "buffer"_a, "offset"_a, "size"_a)
      .def("copy", forward(&Backend::copy), "to"_a, "to_offset"_a, "source"_a, "source_offset"_a,
           "size"_a)
      .def("zero", forward(&Backend::zero), "buffer"_a)
      .def("run", forward(&Backend::run), "step"_a, NoGil());
  nb::class_<GpuBackend, NativeBackend>(module, "GpuBackend")
      .def(nb::init<const GpuBackend&>())
      .def_prop_ro(
          "stream",
          [](GpuBackend& self) { return reinterpret_cast<Address>(self.device().stream()); })
      .def("push_context", [](GpuBackend& self) { self.device().push_context(); })
      .def("pop_context", [](GpuBackend& self) { self.device().pop_context(); })
      .def(
          "address",
          [](GpuBackend& self, const std::string& name) { return self.device().address(name); },
          "buffer"_a)
      .def(
          "reserve", [](GpuBackend& self, std::size_t size) { return self.device().reserve(size); },
          "size"_a)
      .def(
          "capture",
          [](GpuBackend& self, const std::function<void()>& enqueue) {
            return reinterpret_cast<Address>(self.device().capture(enqueue));
          },
          "enqueue"_a)
      .def(
          "launch",
          [](GpuBackend& self, Address graph) {
            self.device().launch(reinterpret_cast<void*>(graph));
          },
          "graph"_a)
      .def(
          "on_release",
          [](GpuBackend& self, nb::object release) {
            self.device().on_release(
                [action = std::make_shared<Remote>(release)] { action->call("__call__"); });
          },
          "release"_a);

  module.def("open_cpu", [](const PythonLibrary& ort, int threads, const std::vector<int>& cores) {
    return NativeBackend{open_cpu(ort.library, pool_for(cores, threads), cores)};
  });
  module.def("open_gpu", [](const PythonDriver& cuda, int ordinal) {
    return GpuBackend{{std::make_shared<CudaBackend>(cuda.driver, ordinal)}};
  });
  module.def("open_cuda_provider",
             [](const PythonLibrary& ort, const PythonDriver& cuda, int ordinal) {
               return GpuBackend{{open_cuda_provider(ort.library, cuda.driver, ordinal)}};
             });
  module.def("open_tensorrt", [](nb::object adapter, const PythonDriver& cuda, int ordinal) {
    return GpuBackend{
        {open_tensorrt(std::make_shared<PythonTensorRt>(adapter), cuda.driver, ordinal)}};
  });
}

// `packages` is ssdc_runtime.backends.placements.Packages.
std::map<std::string, nb::typed<nb::object, NativeBackend>> open_backends(
    const Path& bundle, int threads, const std::map<std::string, int>& moved,
    const std::string& draft_device, nb::object packages) {
  const Remote remote(packages);
  const Libraries libraries{
      [&](const std::string& platform) {
        return remote.call<PythonLibrary>("onnx_runtime", platform).library;
      },
      [&] { return remote.call<PythonDriver>("cuda_driver").driver; },
      [&](const std::string& platform) {
        return std::make_shared<PythonTensorRt>(packages.attr("tensorrt")(platform));
      },
      nb::cast<std::vector<std::string>>(packages.attr("platforms"))};
  const Manifest manifest = read_manifest(bundle);
  const BackendFactory open =
      native_backends(manifest, {threads, {}, draft_device}, libraries, moved);
  std::map<std::string, nb::typed<nb::object, NativeBackend>> backends;
  std::map<Backend*, nb::object> objects;  // one for each backend, which placements may share
  for (const auto& entry : manifest.placements) {
    const std::shared_ptr<Backend> backend = open(entry.first);
    backends[entry.first] =
        objects.emplace(backend.get(), nb::cast(NativeBackend{backend})).first->second;
  }
  return backends;
}

}  // namespace

void bind_backends(nb::module_& module) {
  device_error = nb::exception<DeviceError>(module, "DeviceError", PyExc_OSError).release();
  nb::exception<DeviceFullError>(module, "DeviceFullError", PyExc_MemoryError);
  bind_calls(module);
  bind_libraries(module);
  bind_native_backends(module);
  module.def("open_backends", &open_backends);
}

std::shared_ptr<Backend> backend_of(nb::object backend) {
  bool is_native = nb::isinstance<NativeBackend>(backend);
  for (const char* operation : kOperations)  // a subclass may override any
    is_native = is_native && nb::getattr(backend.attr(operation), "__func__", nb::none())
                                 .is(nb::type<NativeBackend>().attr(operation));
  if (is_native) return nb::cast<NativeBackend&>(backend).backend;
  return std::make_shared<PythonBackend>(std::move(backend));
}

}  // namespace ssdc
