// ssdc_runtime._core. After a change here, run scripts/stubs to rewrite _core.pyi.
#include "backends/onnx_runtime.h"
#include "bundle/checksums.h"
#include "drafters/table.h"
#include "kernels/onnx/operators.h"
#include "kernels/thread_pool.h"
#include "python_mask.h"

namespace ssdc {
namespace {

struct PythonOptions : Options {
  nb::object function{};  // in place of `mask`
};

Options with_mask(Options options, MaskFunction mask) {
  options.mask = std::move(mask);
  return options;
}

// A session that keeps what it has given, so that an interrupted reader loses none of it.
struct Reader : PythonMask, Session {
  Reader(const Model& model, std::vector<Token> prompt, const PythonOptions& options)
      : PythonMask(options.function),
        Session(model, std::move(prompt), with_mask(options, for_core(model.vocabulary()))) {}

  bool advance() {
    const bool is_ready = (WithoutGil(), Session::advance());
    raise_interrupt();
    return is_ready;
  }

  std::vector<Token> step() {
    while (!advance()) continue;
    return rethrowing([&] { return Session::step(); });
  }

  // Returns after one pass or a short wait, so that Python can act on a signal.
  void read() {
    if (!advance()) return;
    const std::vector<Token> round = step();
    if (tokens.empty()) first_token_seconds = stats().prefill_seconds;
    tokens.insert(tokens.end(), round.begin(), round.end());
    scores.insert(scores.end(), logprobs().begin(), logprobs().end());
  }

  void stop_at(std::size_t count) {
    stop(static_cast<int>(tokens.size() - count));
    tokens.resize(count);
    scores.resize(std::min(scores.size(), count));
  }

  std::vector<Token> tokens;
  std::vector<Logprobs> scores;
  double first_token_seconds = 0;
};

template <class Value>
std::vector<Value> from(const std::vector<Value>& values, std::size_t start) {
  return {values.begin() + std::min(start, values.size()), values.end()};
}

void check_bundle(const std::filesystem::path& bundle, bool afresh) {
  draft_kind(read_manifest(bundle, afresh));
}

void bind_errors(nb::module_& module) {
  nb::exception<BundleError>(module, "BundleError", PyExc_ValueError);
  nb::exception<NumericError>(module, "NumericError", PyExc_ArithmeticError);
  nb::exception<QueueFullError>(module, "QueueFullError", PyExc_RuntimeError);
  nb::register_exception_translator([](const std::exception_ptr& thrown, void*) {
    try {
      std::rethrow_exception(thrown);
    } catch (const ArgumentError& error) {
      // No Python code may run in here, not even `__init__`: see `wait_for_exit`.
      const nb::object type = nb::module_::import_("ssdc_runtime.errors").attr("ArgumentError");
      const nb::object value = type.attr("__new__")(type, error.what());
      value.attr("argument") = error.argument;
      value.attr("kind") =
          error.kind == ArgumentError::Kind::invalid ? "invalid" : "context_length";
      PyErr_SetObject(type.ptr(), value.ptr());
    }
  });
}

void bind_kernels(nb::module_& module) {
  using kernels::ThreadPool;
  nb::class_<ThreadPool>(module, "ThreadPool")
      .def(nb::init<int>(), "threads"_a)
      .def("__enter__", &ThreadPool::lock)
      .def(
          "__exit__", [](ThreadPool& pool, const nb::args&) { pool.unlock(); },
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
  nb::class_<PythonOptions>(module, "Options")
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
      .def_rw("saguaro", &Options::saguaro)
      .def_rw("stop_token_ids", &Options::stop_token_ids)
      .def_rw("cache_salt", &Options::cache_salt)
      .def_rw("ignore_eos", &Options::ignore_eos)
      .def_rw("prompt_logprobs", &Options::prompt_logprobs)
      .def_rw("logit_bias", &Options::logit_bias)
      .def_rw("min_tokens", &Options::min_tokens)
      .def(
          "set_mask", [](PythonOptions& self, nb::object function) { self.function = function; },
          nb::sig("def set_mask(self, function: collections.abc.Callable[[int, list[int], "
                  "memoryview], None], /) -> None"));
  nb::class_<Logprobs>(module, "Logprobs")
      .def_ro("token", &Logprobs::token)
      .def_ro("logprob", &Logprobs::logprob)
      .def_ro("top", &Logprobs::top);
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
      .def_ro("fallback_seconds", &Stats::fallback_seconds)
      .def_ro("forced", &Stats::forced)
      .def_ro("mask_seconds", &Stats::mask_seconds);
}

void load(Model* model, const std::filesystem::path& bundle,
          const nb::typed<nb::callable, nb::object(nb::str)>& factory) {
  // Placements that get one Python object must get one Backend, so that they share buffers.
  std::map<PyObject*, std::shared_ptr<Backend>> backends;
  const BackendFactory open = [&](const std::string& placement) {
    std::shared_ptr<Backend> backend;
    with_gil([&] {
      const nb::object given = factory(placement);
      auto& known = backends[given.ptr()];
      if (nb::isinstance<Backend>(given)) known = nb::cast<std::shared_ptr<Backend>>(given);
      backend = known = known ? known : std::make_shared<PythonBackend>(given);
    });
    return backend;
  };
  WithoutGil(), new (model) Model(bundle, open);
}

nb::bytes logits(const Model& model, const std::string& role, const std::vector<Token>& prompt,
                 const std::vector<Token>& tokens, const std::vector<int>& parents) {
  const std::vector<float> values = (WithoutGil(), model.logits(role, prompt, tokens, parents));
  return nb::bytes(values.data(), values.size() * sizeof(float));
}

void bind_loop(nb::module_& module) {
  nb::class_<Model>(module, "Model")
      .def("__init__", &load, "bundle"_a, "backends"_a)
      .def("default_options",
           [](const Model& self) { return PythonOptions{self.default_options()}; })
      .def("logits", &logits, "role"_a, "prompt"_a, "tokens"_a, "parents"_a)
      .def_prop_ro("context", &Model::context)
      .def_prop_ro("slots", &Model::slots)
      .def_prop_ro("free_slots", &Model::free_slots)
      .def_prop_ro("waiting", &Model::waiting)
      .def_prop_ro("warnings", &Model::warnings)
      .def_prop_ro("vocabulary", &Model::vocabulary)
      .def_prop_ro("has_masks", &Model::has_masks)
      .def_prop_ro("end_tokens", &Model::end_tokens);
  nb::class_<Ticket>(module, "Ticket")
      .def(nb::init<const Model&, int>(), "model"_a, "most_waiting"_a)
      .def("release", &Ticket::release);
  nb::class_<Reader>(module, "Session")
      .def(nb::init<const Model&, std::vector<Token>, const PythonOptions&>(), "model"_a,
           "prompt"_a, "options"_a)
      .def("enqueue", &Session::enqueue, "ticket"_a)
      .def("step", &Reader::step)
      .def("cancel", &Session::cancel)
      .def("read", &Reader::read)
      .def("stop_at", &Reader::stop_at, "count"_a)
      .def("tokens_from", [](Reader& self, std::size_t start) { return from(self.tokens, start); })
      .def("logprobs_from",
           [](Reader& self, std::size_t start) { return from(self.scores, start); })
      .def_ro("first_token_seconds", &Reader::first_token_seconds)
      .def_prop_ro("finished", &Session::finished)
      .def_prop_ro("finish_reason", &Session::finish_reason)
      .def_prop_ro("logprobs", &Session::logprobs, nb::rv_policy::copy)
      .def_prop_ro("prompt_logprobs", &Session::prompt_logprobs, nb::rv_policy::copy)
      .def_prop_ro("stats", &Session::stats, nb::rv_policy::copy);
}

}  // namespace
}  // namespace ssdc

// Any ONNX Runtime session runs our kernels if it is given this module's file as a library.
extern "C" NB_EXPORT void* RegisterCustomOps(void* options, const void* api_base) {
  return ssdc::kernels::register_operators(options, api_base);
}

NB_MODULE(_core, module) {
  using namespace ssdc;
  // An application may well exit with a generator still alive.
  nb::set_leak_warnings(false);
  Py_AtExit(close_onnx_runtime);
  module.attr("FORMAT") = kFormat;
  bind_errors(module);
  bind_backends(module);
  bind_kernels(module);
  bind_values(module);
  bind_loop(module);
  bind_text(module);
  const nb::call_guard<WithoutGil> without_gil;
  module.def("check_bundle", &check_bundle, without_gil);
  module.def("checksum", &checksum, without_gil);
  module.def("check_options", [](const PythonOptions& options) { check_options(options); });
}
