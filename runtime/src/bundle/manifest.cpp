#include "bundle/manifest.h"

#include <algorithm>
#include <fstream>
#include <limits>
#include <utility>

#include "bundle/checksums.h"
#include "bundle/json_field.h"

namespace ssdc {
namespace {

namespace fs = std::filesystem;

constexpr int kMostRows = 1 << 24;  // of a cache or a vocabulary
constexpr int kMostWidth = 1 << 14;
constexpr std::uintmax_t kMostManifestBytes = 64 << 20;
constexpr int kMostNesting = 32;
constexpr int kMostValues = 2 << 20;
constexpr int kMostSlots = 64;
constexpr int kMostDevices = 1 << 10;
constexpr std::int64_t kMostBytes = std::int64_t{1} << 40;

using SizeTable = std::map<std::string, int>;

SizeTable read_sizes(const Field& field) {
  SizeTable sizes;
  for (const auto& [name, size] : field.members())
    sizes[name] = size.integer(1, name == "window" ? kMostRows : kMostWidth);
  return sizes;
}

std::vector<std::int64_t> read_shape(const Field& field, const SizeTable& sizes) {
  std::vector<std::int64_t> shape;
  for (const Field& size : field.items()) {
    if (size.is_text() && !sizes.count(size.text())) size.fail("is not a size that its step gives");
    shape.push_back(size.is_text() ? sizes.at(size.text()) : size.integer(1, kMostRows));
  }
  return shape;
}

DType read_dtype(const Field& field) {
  const std::map<std::string, DType> dtypes = {{"fp32", DType::fp32},
                                               {"fp16", DType::fp16},
                                               {"bf16", DType::bf16},
                                               {"int32", DType::int32},
                                               {"int8", DType::int8}};
  if (!dtypes.count(field.text())) field.fail("must be fp32, fp16, bf16, int32 or int8");
  return dtypes.at(field.text());
}

Options read_defaults(const Field& sampling) {
  Options options;
  for (auto [key, value] : {std::pair{"temperature", &options.temperature},
                            {"top_p", &options.top_p},
                            {"min_p", &options.min_p},
                            {"repetition_penalty", &options.repetition_penalty},
                            {"presence_penalty", &options.presence_penalty},
                            {"frequency_penalty", &options.frequency_penalty}})
    if (sampling.has(key)) *value = sampling[key].number();
  if (sampling.has("top_k")) options.top_k = sampling["top_k"].integer(0, kMostRows);
  if (sampling.has("max_tokens"))
    options.max_tokens = sampling["max_tokens"].integer(1, std::numeric_limits<int>::max());
  return options;
}

std::map<std::string, std::string> read_chat_sources(const Field& root) {
  std::map<std::string, std::string> sources;
  if (root.has("special_tokens"))
    for (const auto& [name, token] : root["special_tokens"].members())
      if (token.is_text()) sources[name] = token.text();
  if (root.has("chat_template")) sources["chat_template"] = root["chat_template"].text();
  return sources;
}

Placement::Engines read_engines(const Field& field) {
  if (!field.has("gpu")) return {field["tensorrt"].text(), {}};
  return {field["tensorrt"].text(), Gpu{field["gpu"].text(), field["capability"].integer(0, 9999)}};
}

// Before it is parsed, since a document takes many times its size in memory.
void check_extent(std::istream& file, const fs::path& path) {
  int depth = 0, values = 0;
  bool is_quoted = false, is_escaped = false;
  for (std::istreambuf_iterator<char> letter(file), end; letter != end; ++letter) {
    if (std::exchange(is_escaped, !is_escaped && *letter == '\\')) continue;
    is_quoted ^= *letter == '"';
    if (is_quoted) continue;
    const bool opens = *letter == '[' || *letter == '{';
    depth += opens - (*letter == ']' || *letter == '}');
    values += opens || *letter == ',';
    if (depth > kMostNesting || values > kMostValues)
      throw BundleError(path.string() + " is over the limit of " + std::to_string(kMostNesting) +
                        " levels of nesting, or of " + std::to_string(kMostValues) + " values");
  }
}

class Reader {
 public:
  Reader(fs::path bundle, Field root) : bundle_(std::move(bundle)), root_(std::move(root)) {}

  Manifest read(bool afresh) {
    const int format = root_["format"].integer(1, std::numeric_limits<int>::max());
    if (format > kFormat)
      root_.fail("has format " + std::to_string(format) + ", and this runtime reads up to " +
                 std::to_string(kFormat) + "; upgrade ssdc");
    for (const auto& [name, size] : root_["files"].members()) check_file(name, size);

    for (const auto& [name, buffer] : root_["buffers"].members()) {
      const DType dtype = read_dtype(buffer["dtype"]);
      const auto shape = read_shape(buffer["shape"], {});
      manifest_.buffers[name] = {buffer["placement"].text(), dtype, tensor_size(dtype, shape),
                                 shape};
    }
    manifest_.folder = bundle_;
    manifest_.platform = root_["platform"].text();
    if (root_.has("placements"))
      for (const auto& [name, placement] : root_["placements"].members()) {
        manifest_.placements[name] = {
            placement.has("platform") ? placement["platform"].text() : manifest_.platform,
            placement["device"].integer(0, kMostDevices)};
        if (!placement.has("engines")) continue;
        const auto& [version, gpu] =
            manifest_.placements[name].engines.emplace(read_engines(placement["engines"]));
        built_by_[name] = "TensorRT " + version + (gpu ? " on " + gpu->describe() : "");
      }
    manifest_.context = root_["context"].integer(2, kMostRows);
    manifest_.slots = root_["slots"].integer(1, kMostSlots);
    manifest_.chunk = root_["chunk"].integer(1, kMostWidth);
    const Field tree = root_["tree"];
    manifest_.tree.depth = tree["depth"].integer(1, 32);
    manifest_.tree.nodes = tree["nodes"].integer(manifest_.tree.depth, 255);
    manifest_.tree.branching = tree["branching"].integer(1, manifest_.tree.nodes);
    manifest_.tree.frontier = tree["frontier"].integer(1, manifest_.tree.nodes);
    manifest_.tree.adaptive = tree["adaptive"].flag();
    for (const Field& token : root_["end_tokens"].items())
      manifest_.end_tokens.push_back(token.integer(0, kMostRows));
    manifest_.defaults = read_defaults(root_["sampling"]);
    manifest_.has_text_tables = root_["files"].has(names::TEXT_TABLES);
    manifest_.chat_sources = read_chat_sources(root_);

    const Field models = root_["models"];
    manifest_.target = read_model(models[names::TARGET], kMostRows);
    if (models.has(names::DRAFT)) read_draft(models[names::DRAFT], tree);
    for (const auto& [role, model] : models.members()) {
      if (manifest_.model(role) || !model.has("weight")) continue;
      manifest_.members.emplace(role, read_member(model));
    }
    for (const Field& step : root_["steps"].items()) manifest_.steps.push_back(read_step(step));
    if (root_.has("checksums")) {
      std::map<std::string, std::string> checksums;
      for (const auto& [name, size] : root_["files"].members())
        checksums[name] = root_["checksums"][name].text();
      verify_checksums(bundle_, checksums, afresh);
    }
    return std::move(manifest_);
  }

 private:
  void check_file(const std::string& name, const Field& size) const {
    if (name.find_first_of(std::string("/\\:\0", 4)) != std::string::npos || name == "..")
      size.fail("must name a file directly inside the bundle");
    const auto expected = size.integer<std::int64_t>(0, kMostBytes);
    std::error_code error;
    const auto found = static_cast<std::int64_t>(fs::file_size(bundle_ / name, error));
    if (error || found != expected)
      throw BundleError((bundle_ / name).string() +
                        (error ? " is missing"
                               : " has " + std::to_string(found) + " bytes and should have " +
                                     std::to_string(expected)) +
                        "; copy or build the bundle again");
  }

  fs::path file(const Field& name) const {
    if (!root_["files"].has(name.text())) name.fail("is not one of the bundle's files");
    return bundle_ / name.text();
  }

  const BufferSpec& buffer(const Field& name) const {
    if (!manifest_.buffers.count(name.text())) name.fail("is not one of the bundle's buffers");
    return manifest_.buffers.at(name.text());
  }

  ModelSpec read_model(const Field& field, int most_tokens) const {
    ModelSpec model{field["vocabulary"].integer(1, most_tokens),
                    field["capacity"].integer(manifest_.context, kMostRows),
                    {}};
    for (const Field& cache : field["caches"].items()) {
      // The loop writes up to the capacity, and not every operator checks a row that it is given.
      const auto& shape = buffer(cache).shape;
      if (std::find(shape.begin(), shape.end(), model.capacity) == shape.end())
        cache.fail("does not have its model's capacity of " + std::to_string(model.capacity));
      model.caches.push_back(cache.text());
    }
    if (field.has("parameters")) model.parameters = std::max(1.0, field["parameters"].number());
    if (field.has("reads"))
      for (const Field& count : field["reads"].items())
        model.reads.push_back(std::max(1.0, count.number()));
    if (field.has("precision")) model.precision = field["precision"].text();
    if (field.has("near")) {
      const Field near = field["near"];
      const int capacity = near["capacity"].integer(1, model.capacity);
      const int limit = near["limit"].integer(manifest_.chunk + 1, capacity);
      const int kept = near["kept"].integer(1, limit - manifest_.chunk);
      model.near = {buffers(near["caches"]), capacity, limit, kept, near["reach"].integer(1, kept)};
    }
    if (field.has("recurrent")) {
      const Field own = field["recurrent"];
      model.recurrent = {buffers(own["states"]), buffers(own["tables"]),
                         own["rows"].integer(1, 1 << 16), own["history"].integer(1, 64)};
    }
    return model;
  }

  std::vector<std::string> buffers(const Field& list) const {
    std::vector<std::string> found;
    for (const Field& name : list.items()) buffer(name), found.push_back(name.text());
    return found;
  }

  ModelSpec read_member(const Field& field) const {
    ModelSpec member = read_model(field, manifest_.target.vocabulary);
    member.ring = field["ring"].integer(manifest_.tree.nodes + 1, kMostWidth);
    return member;
  }

  void read_draft(const Field& field, const Field& tree) {
    TreeLimits& limits = manifest_.tree;
    ModelSpec& draft = manifest_.draft.emplace(
        field.has("weight") ? read_member(field) : read_model(field, manifest_.target.vocabulary));
    if (field.has("kind")) draft.kind = field["kind"].text();
    if (field.has("features")) draft.features = field["features"].integer(1, kMostRows);
    draft.levels = field.has("levels") ? field["levels"].integer(1, 32) : limits.depth;
    if (field.has("block"))
      draft.block = {field["block"]["size"].integer(1, 32),
                     field["block"]["mask"].integer(0, draft.vocabulary - 1)};
    if (field.has("pieces")) {
      if (draft.features > 0 || draft.is_member())
        field["pieces"].fail("cannot be given to heads, or to a member of an ensemble");
      draft.inputs = field["inputs"].integer(manifest_.target.vocabulary, kMostRows);
      draft.pieces.emplace(file(field["pieces"]), manifest_.target.vocabulary, draft.inputs);
    }
    limits.candidates = tree["candidates"].integer(limits.branching, 256);
    limits.chain =
        tree["chain"].integer(0, draft.features > 0 || draft.is_member() ? 0 : limits.depth);
    limits.guesses = tree["guesses"].integer(1, 255);
  }

  StepSpec read_step(const Field& field) const {
    const SizeTable sizes = read_sizes(field["sizes"]);
    const auto size = [&](const char* name) { return sizes.count(name) ? sizes.at(name) : 0; };
    const int span = size(sizes.count("span") ? "span" : "width");
    StepSpec step{field["name"].text(), {size("width"), size("rows"), size("window"), span}, {}};
    for (const Field& name : field["graphs"].items()) {
      const Field graph = root_["graphs"][name.text()];
      const std::string& placement = graph["placement"].text();
      step.calls.push_back(
          {placement,
           {name.text(), file(graph["onnx"]), graph.has("engine") ? file(graph["engine"]) : "",
            find_profile(graph["profiles"], sizes), read_bindings(graph["inputs"], sizes),
            read_bindings(graph["outputs"], sizes),
            built_by_.count(placement) ? built_by_.at(placement) : "",
            graph.has("kernels") && graph["kernels"].flag()}});
    }
    if (step.calls.empty()) field["graphs"].fail("must name a graph");
    return step;
  }

  static int find_profile(const Field& profiles, const SizeTable& sizes) {
    int index = 0;
    for (const Field& profile : profiles.items()) {
      if (read_sizes(profile) == sizes) return index;
      ++index;
    }
    profiles.fail("lacks the sizes of a step that runs the graph");
  }

  std::vector<Binding> read_bindings(const Field& ports, const SizeTable& sizes) const {
    std::vector<Binding> bindings;
    for (const auto& [tensor, port] : ports.members()) {
      const BufferSpec& spec = buffer(port["buffer"]);
      auto shape = read_shape(port["shape"], sizes);
      if (tensor_size(spec.dtype, shape) > spec.size) port.fail("is larger than its buffer");
      bindings.push_back({tensor, port["buffer"].text(), spec.dtype, std::move(shape)});
    }
    return bindings;
  }

  fs::path bundle_;
  Field root_;
  std::map<std::string, std::string> built_by_;  // by placement
  Manifest manifest_{};
};

}  // namespace

std::size_t tensor_size(DType dtype, const std::vector<std::int64_t>& shape) {
  std::int64_t bytes = dtype == DType::int8                           ? 1
                       : dtype == DType::fp16 || dtype == DType::bf16 ? 2
                                                                      : 4;
  for (const std::int64_t size : shape) {
    if (size > kMostBytes / bytes) throw BundleError("the manifest has a tensor of over 1 TiB");
    bytes *= size;
  }
  return static_cast<std::size_t>(bytes);
}

double assumed_draft_pass(const Manifest& manifest) {
  // A small model spends more of its pass on overhead than a large one does.
  return std::min(1.0,
                  1.5 * manifest.draft->parameters_read(1) / manifest.target.parameters_read(1));
}

Manifest read_manifest(const fs::path& bundle, bool afresh) {
  const fs::path path = bundle / "manifest.json";
  std::error_code ignored;
  if (!fs::is_regular_file(path, ignored))
    throw BundleError(bundle.string() +
                      " is not a bundle: it has no manifest.json; make one with `ssdc build`");
  std::ifstream file(path);
  if (!file) throw BundleError("cannot open " + path.string());
  if (fs::file_size(path, ignored) > kMostManifestBytes)
    throw BundleError(path.string() + " is over the limit of 64 MiB");
  check_extent(file, path);
  const auto document = nlohmann::json::parse(file.seekg(0), nullptr, /*allow_exceptions=*/false);
  if (document.is_discarded()) throw BundleError(path.string() + " is not valid JSON");
  return Reader(fs::absolute(bundle), Field(document, path.string() + ":")).read(afresh);
}

}  // namespace ssdc
