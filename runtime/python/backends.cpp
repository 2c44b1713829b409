// Native backends, as Python sees them.
#include "backends/cpu.h"
#include "backends/placements.h"
#include "python_side.h"

namespace ssdc {
namespace {

using Path = std::filesystem::path;
using Text = const std::string&;

struct OpenLibrary {
  explicit OpenLibrary(const Path& path) : library(open_library(path)) {}
  explicit OpenLibrary(std::function<std::uintptr_t(std::string)> find)
      : library([find](const char* name) { return reinterpret_cast<void*>(find(name)); }) {}
  Library library;
};

struct OpenDriver {
  explicit OpenDriver(const OpenLibrary* given)
      : driver(given ? std::make_shared<CudaDriver>(given->library) : open_cuda_driver()) {}
  Driver driver;
};

void write_bytes(Backend& self, Text buffer, std::size_t offset, nb::handle data) {
  const nb::bytes bytes(data);
  self.write(buffer, offset, bytes.data(), bytes.size());
}

nb::bytes read_bytes(Backend& self, Text buffer, std::size_t offset, std::size_t size) {
  std::string data(size, '\0');
  WithoutGil(), self.read(buffer, offset, data.data(), size);
  return to_bytes(data);
}

// `packages` is ssdc_runtime.backends.placements.Packages.
auto open_backends(const Path& bundle, int threads, const std::map<std::string, int>& moved,
                   Text draft_device, nb::object packages) {
  const Remote remote(packages);
  const Libraries libraries{
      [&](Text platform) { return remote.call<OpenLibrary>("onnx_runtime", platform).library; },
      [&] { return remote.call<OpenDriver>("cuda_driver").driver; },
      [&](Text name) { return std::make_shared<PythonTensorRt>(packages.attr("tensorrt")(name)); },
      nb::cast<std::vector<std::string>>(packages.attr("platforms"))};
  const Manifest manifest = read_manifest(bundle);
  const auto open = native_backends(manifest, {threads, {}, draft_device}, libraries, moved);
  std::map<std::string, std::shared_ptr<Backend>> backends;
  for (const auto& [name, placement] : manifest.placements) backends[name] = open(name);
  return backends;
}

void bind_calls(nb::module_& module) {
  nb::enum_<DType>(module, "DType")
      .value("fp32", DType::fp32)
      .value("fp16", DType::fp16)
      .value("bf16", DType::bf16)
      .value("int32", DType::int32)
      .value("int8", DType::int8);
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
  nb::class_<OpenLibrary>(module, "Library")
      .def(nb::init<Path>(), "path"_a)
      .def(nb::init<std::function<std::uintptr_t(std::string)>>(), "find_symbol"_a);
  nb::class_<OpenDriver>(module, "CudaDriver")
      .def(nb::init<const OpenLibrary*>(), "library"_a.none())
      .def("describe", [](const OpenDriver& self, int ordinal) {
        const Gpu gpu = self.driver->gpu(ordinal);
        return std::tuple(gpu.name, gpu.capability, gpu.memory);
      });
  const auto save = [](KernelCacheFile& self, nb::handle data) { self.write(from_buffer(data)); };
  nb::class_<KernelCacheFile>(module, "KernelCacheFile")
      .def(nb::init<Text, Text, Text>(), "kind"_a, "version"_a, "gpu"_a)
      .def("read", [](KernelCacheFile& self) { return to_bytes(self.read()); })
      .def("write", save, "content"_a);
  module.def("check_precision", [](Text precision, Text gpu, int capability) {
    check_precision(precision, {gpu, capability});
  });
}

}  // namespace

void bind_backends(nb::module_& module) {
  device_error = nb::exception<DeviceError>(module, "DeviceError", PyExc_OSError).release();
  nb::exception<DeviceFullError>(module, "DeviceFullError", PyExc_MemoryError);
  bind_calls(module);
  bind_libraries(module);
  const nb::call_guard<WithoutGil> without_gil;
  nb::class_<Backend>(module, "Backend")
      .def("allocate", &Backend::allocate, "buffer"_a, "size"_a)
      .def("prepare", &Backend::prepare, "calls"_a, without_gil)
      .def("finish_loading", &Backend::finish_loading, without_gil)
      .def("write", &write_bytes, "buffer"_a, "offset"_a, "data"_a)
      .def("read", &read_bytes, "buffer"_a, "offset"_a, "size"_a)
      .def("copy", &Backend::copy, "to"_a, "to_offset"_a, "source"_a, "source_offset"_a, "size"_a)
      .def("zero", &Backend::zero, "buffer"_a)
      .def("run", &Backend::run, "step"_a, without_gil);
  nb::class_<CudaBackend, Backend>(module, "GpuBackend")
      .def_prop_ro("stream", &CudaBackend::stream)
      .def("push_context", &CudaBackend::push_context)
      .def("pop_context", &CudaBackend::pop_context)
      .def("address", &CudaBackend::address, "buffer"_a)
      .def("reserve", &CudaBackend::reserve, "size"_a)
      .def("capture", &CudaBackend::capture, "enqueue"_a)
      .def("launch", &CudaBackend::launch, "graph"_a)
      .def("on_release", &CudaBackend::on_release, "release"_a);

  module.def("open_backends", &open_backends);
  module.def("open_cpu", [](const OpenLibrary& ort, int threads, const std::vector<int>& cores) {
    return open_cpu(ort.library, pool_for(cores, threads), cores);
  });
  module.def("open_gpu", [](const OpenDriver& cuda, int ordinal) {
    return std::make_shared<CudaBackend>(cuda.driver, ordinal);
  });
  module.def("open_cuda_provider", [](const OpenLibrary& ort, const OpenDriver& cuda, int ordinal) {
    return open_cuda_provider(ort.library, cuda.driver, ordinal);
  });
  module.def("open_tensorrt", [](nb::object trt, const OpenDriver& cuda, int ordinal) {
    return open_tensorrt(std::make_shared<PythonTensorRt>(trt), cuda.driver, ordinal);
  });
}

}  // namespace ssdc
