// ssdc_runtime._core. After a change here, run scripts/stubs to rewrite _core.pyi.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>

#include "device_name.h"
#include "kernels/dispatch.h"
#include "kernels/onnx/registry.h"
#include "kernels/thread_pool.h"
#include "manifest.h"
#include "python_backend.h"
#include "request.h"

namespace ssdc {
namespace {

using namespace nb::literals;

void bind_backend_types(nb::module_& module) {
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
      .def(nb::init<std::string, std::filesystem::path, std::filesystem::path, int,
                    std::vector<Binding>, std::vector<Binding>, std::string, bool>(),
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
}

void bind_kernels(nb::module_& module) {
  using kernels::ThreadPool;
  nb::class_<ThreadPool>(module, "ThreadPool")
      .def(nb::init<int>(), "threads"_a)
      .def_prop_ro("size", &ThreadPool::size)
      .def("__enter__", &ThreadPool::enter, nb::call_guard<nb::gil_scoped_release>())
      .def(
          "__exit__", [](ThreadPool& pool, const nb::args&) { pool.leave(); },
          nb::sig("def __exit__(self, *args: object) -> None"));
  module.def("chosen_cpu_path", [] { return kernels::chosen_path().name; });
  module.def("usable_cpu_paths", [] {
    std::vector<std::string> names;
    for (const kernels::Path* path : kernels::usable_paths()) names.push_back(path->name);
    return names;
  });
}

void bind_values(nb::module_& module) {
  nb::enum_<Mode>(module, "Mode")
      .value("plain", Mode::plain)
      .value("sd", Mode::sd)
      .value("ssd", Mode::ssd);
  nb::enum_<FanOut>(module, "FanOut")
      .value("likeliest", FanOut::likeliest)
      .value("geometric", FanOut::geometric)
      .value("uniform", FanOut::uniform);
  nb::enum_<Fallback>(module, "Fallback")
      .value("auto", Fallback::automatic)
      .value("redraft", Fallback::redraft)
      .value("lookup", Fallback::lookup);
  nb::enum_<Verify>(module, "Verify")
      .value("coupled", Verify::coupled)
      .value("rejection", Verify::rejection);
  nb::enum_<FinishReason>(module, "FinishReason")
      .value("none", FinishReason::none)
      .value("stop", FinishReason::stop)
      .value("length", FinishReason::length)
      .value("cancelled", FinishReason::cancelled);
  nb::class_<Options>(module, "Options")
      .def(nb::init<>())
      .def_rw("max_tokens", &Options::max_tokens)
      .def_rw("temperature", &Options::temperature)
      .def_rw("top_k", &Options::top_k)
      .def_rw("top_p", &Options::top_p)
      .def_rw("min_p", &Options::min_p)
      .def_rw("repetition_penalty", &Options::repetition_penalty)
      .def_rw("presence_penalty", &Options::presence_penalty)
      .def_rw("frequency_penalty", &Options::frequency_penalty)
      .def_rw("seed", &Options::seed)
      .def_rw("deterministic", &Options::deterministic)
      .def_rw("mode", &Options::mode)
      .def_rw("verify", &Options::verify)
      .def_rw("depth", &Options::depth)
      .def_rw("logprobs", &Options::logprobs)
      .def_rw("guesses", &Options::guesses)
      .def_rw("fan_out", &Options::fan_out)
      .def_rw("fallback", &Options::fallback)
      .def_rw("saguaro", &Options::saguaro);
  nb::class_<Logprobs>(module, "Logprobs")
      .def_ro("token", &Logprobs::token)
      .def_ro("logprob", &Logprobs::logprob)
      .def_ro("top", &Logprobs::top);
  nb::class_<DeviceName>(module, "DeviceName")
      .def_ro("gpu", &DeviceName::gpu)
      .def_ro("cores", &DeviceName::cores);
  nb::class_<Stats>(module, "Stats")
      .def_ro("rounds", &Stats::rounds)
      .def_ro("drafted", &Stats::drafted)
      .def_ro("accepted", &Stats::accepted)
      .def_ro("looked_up", &Stats::looked_up)
      .def_ro("prefill_tokens", &Stats::prefill_tokens)
      .def_ro("prefill_seconds", &Stats::prefill_seconds)
      .def_ro("decode_seconds", &Stats::decode_seconds)
      .def_ro("draft_failed", &Stats::draft_failed)
      .def_ro("draft_seconds", &Stats::draft_seconds)
      .def_ro("target_seconds", &Stats::target_seconds)
      .def_ro("verify_seconds", &Stats::verify_seconds)
      .def_ro("reached_by_depth", &Stats::reached_by_depth)
      .def_ro("accepted_by_depth", &Stats::accepted_by_depth)
      .def_ro("cache_hits", &Stats::cache_hits)
      .def_ro("cache_misses", &Stats::cache_misses)
      .def_ro("guess_seconds", &Stats::guess_seconds)
      .def_ro("fallback_seconds", &Stats::fallback_seconds);
}

void load(Model* model, const std::filesystem::path& bundle,
          const nb::typed<nb::callable, nb::object(nb::str)>& factory) {
  // Placements that get one Python object must get one Backend, so that they share buffers.
  std::map<PyObject*, std::shared_ptr<Backend>> wrappers;
  new (model) Model(bundle, [&](const std::string& placement) {
    nb::object backend = factory(placement);
    auto& wrapper = wrappers[backend.ptr()];
    if (!wrapper) wrapper = std::make_shared<PythonBackend>(std::move(backend));
    return wrapper;
  });
}

nb::bytes logits(const Model& model, const std::string& role, const std::vector<Token>& prompt,
                 const std::vector<Token>& tokens, const std::vector<int>& parents) {
  std::vector<float> values;
  {
    const nb::gil_scoped_release unlocked;
    values = model.logits(role, prompt, tokens, parents);
  }
  return nb::bytes(values.data(), values.size() * sizeof(float));
}

void bind_loop(nb::module_& module) {
  nb::class_<Model>(module, "Model")
      .def("__init__", &load, "bundle"_a, "backends"_a)
      .def("default_options", &Model::default_options)
      .def("logits", &logits, "role"_a, "prompt"_a, "tokens"_a, "parents"_a)
      .def_prop_ro("context", &Model::context)
      .def_prop_ro("slots", &Model::slots)
      .def_prop_ro("free_slots", &Model::free_slots)
      .def_prop_ro("vocabulary", &Model::vocabulary)
      .def_prop_ro("end_tokens", &Model::end_tokens);
  nb::class_<Session>(module, "Session")
      .def(nb::init<const Model&, std::vector<Token>, const Options&>(), "model"_a, "prompt"_a,
           "options"_a)
      .def("step", &Session::step, nb::call_guard<nb::gil_scoped_release>())
      .def("stop", &Session::stop, "unused"_a = 0)
      .def("cancel", &Session::cancel)
      .def_prop_ro("finished", &Session::finished)
      .def_prop_ro("finish_reason", &Session::finish_reason)
      .def_prop_ro("logprobs", &Session::logprobs, nb::rv_policy::copy)
      .def_prop_ro("stats", &Session::stats, nb::rv_policy::copy);
}

}  // namespace
}  // namespace ssdc

// ONNX Runtime looks for this when it is given this module's file as a library of operators.
extern "C" NB_EXPORT void* RegisterCustomOps(void* options, const void* api_base) {
  return ssdc::kernels::register_operators(options, api_base);
}

NB_MODULE(_core, module) {
  using namespace ssdc;
  // An application may well exit with a generator still alive.
  nb::set_leak_warnings(false);
  nb::exception<BundleError>(module, "BundleError", PyExc_ValueError);
  nb::exception<NumericError>(module, "NumericError", PyExc_ArithmeticError);
  module.attr("FORMAT") = kFormat;
  module.def(
      "check_bundle", [](const std::filesystem::path& bundle) { read_manifest(bundle); },
      nb::arg("bundle"));
  bind_backend_types(module);
  bind_kernels(module);
  bind_values(module);
  module.def("check_options", &check_options, nb::arg("options"));
  module.def("read_draft_device", &read_draft_device, nb::arg("text"), nb::arg("platform"));
  bind_loop(module);
}
