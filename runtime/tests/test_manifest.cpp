// A damaged manifest gives an error, and never a crash.
#include <unistd.h>

#include <fstream>
#include <nlohmann/json.hpp>
#include <set>

#include "ssdc/backend.h"
#include "strict_backend.h"
#include "toy_bundle.h"

using namespace ssdc;
using doctest::Contains;
using nlohmann::json;
namespace fs = std::filesystem;

namespace {

// A copy of the bundle, whose manifest a test may replace.
class Copy {
 public:
  Copy() {
    fs::copy(toy_bundle(), folder);
    std::ifstream(folder / "manifest.json") >> original;
  }
  ~Copy() { fs::remove_all(folder); }

  void write(const std::string& text) const { std::ofstream(folder / "manifest.json") << text; }

  void edit(const std::string& pointer, const json& value) const {
    json edited = original;
    edited[json::json_pointer(pointer)] = value;
    write(edited.dump());
  }

  // Loads it, and goes through each way of sampling.
  void use(std::shared_ptr<Backend> backend = std::make_shared<StrictBackend>()) const {
    const Model model(folder, [&](const std::string&) { return backend; });
    Options options = model.default_options();
    options.max_tokens = 4;
    for (const Verify verify : {Verify::coupled, Verify::coupled, Verify::rejection}) {
      options.verify = verify;
      Session session(model, {0}, options);
      finish(session);
      options.temperature = options.presence_penalty = 1;
    }
  }

  doctest::String refusal() const {
    return message_of<BundleError>([&] { use(); });
  }

  const fs::path folder = fs::temp_directory_path() / ("ssdc-test-" + std::to_string(getpid()));
  json original;
};

// A pointer to each value, but only to the first item of a list and a few of a long table.
void collect(const json& value, const json::json_pointer& at, std::vector<std::string>& pointers) {
  pointers.push_back(at.to_string());
  if (value.is_array() && !value.empty()) collect(value[0], at / 0, pointers);
  if (!value.is_object()) return;
  const std::set<std::string> tables = {"buffers", "built", "files", "graphs", "inputs", "outputs"};
  const bool is_table = !at.empty() && tables.count(at.back());
  for (const auto& member : value.items()) {
    collect(member.value(), at / member.key(), pointers);
    if (is_table) break;
  }
}

// Leaves each step its shapes with the most rows and the most tokens, for a manifest that is quick
// to read.
void thin(json& manifest) {
  std::map<std::string, json> kept;
  for (const json& step : manifest["steps"])
    for (const auto& [first, second] : {std::pair{"width", "rows"}, {"rows", "width"}}) {
      json& most = kept.try_emplace(step["name"].dump() + first, step).first->second;
      const auto rank = [&, a = first, b = second](const json& each) {
        const json& sizes = each["sizes"];
        return std::tuple(sizes.value(a, 0), sizes.value(b, 0), sizes.value("window", 0));
      };
      if (rank(step) > rank(most)) most = step;
    }
  for (json& graph : manifest["graphs"]) graph["profiles"].clear();
  manifest["built"] = {{"target", "left out"}};
  manifest["steps"].clear();
  for (const auto& [name, step] : kept) {
    if (!manifest["steps"].empty() && manifest["steps"].back() == step) continue;
    manifest["steps"].push_back(step);
    for (const std::string graph : step["graphs"])
      manifest["graphs"][graph]["profiles"].push_back(step["sizes"]);
  }
}

}  // namespace

TEST_CASE_FIXTURE(Copy, "the copy works before it is damaged") { CHECK(refusal() == ""); }

TEST_CASE_FIXTURE(Copy, "each kind of damage is named") {
  const std::tuple<std::string, json, const char*> edits[] = {
      {"", json::array(), "must be an object"},
      {"/format", 99, "format 99"},
      {"/platform", 3, "/platform must be a string"},
      {"/placements/target/device", -1, "/device must be"},
      {"/context", "long", "/context must be a whole number"},
      {"/context", 1.5, "/context must be a whole number"},
      {"/context", UINT64_MAX, "/context must be a whole number"},
      {"/tree/nodes", 0, "/tree/nodes must be"},
      {"/buffers/target.logits/shape/0", -1, "shape/0 must be"},
      {"/buffers/target.logits/shape", {1 << 24, 1 << 24, 1 << 24}, "over 1 TiB"},
      {"/buffers/target.logits/shape", {1}, "larger than its buffer"},
      {"/buffers/target.logits/dtype", "fp64", "must be fp32"},
      {"/files/..~1outside", 1, "directly inside the bundle"},
      {"/files/~1outside", 1, "directly inside the bundle"},
      {"/files/absent", 1, "absent is missing"},
      {"/files/target.onnx", 1, "should have 1"},
      {"/graphs/target/onnx", "../target.onnx", "not one of the bundle's files"},
      {"/graphs/target/engine", "/target.plan", "not one of the bundle's files"},
      {"/graphs/target/profiles", json::array(), "lacks the sizes"},
      {"/models/target/caches/0", "other", "not one of the bundle's buffers"},
      {"/models/target/capacity", 100000, "capacity of 100000"},
      {"/models/draft/kind", "oracle", "this runtime knows model, eagle3, medusa"},
      {"/models/draft/kind", "eagle3", "gives it no \"features\""},
      {"/steps/0/graphs", json::array(), "must name a graph"},
      {"/steps/0/graphs/0", "other", "has no \"other\""},
      {"/steps", json::array(), "no step"},
  };
  for (const auto& [pointer, value, message] : edits) {
    edit(pointer, value);
    CHECK(refusal() == Contains(message));
  }
}

TEST_CASE_FIXTURE(Copy, "a placement says which device it is on, and what built its engines") {
  edit("/placements", json::parse(R"({"target": {"device": 3, "engines":
      {"tensorrt": "10.3.0", "gpu": "Orin", "capability": 87}}})"));
  const Manifest manifest = read_manifest(folder);
  CHECK(manifest.placements.at("target").device == 3);
  for (const StepSpec& step : manifest.steps)
    for (const auto& [placement, call] : step.calls)
      CHECK(call.built_by == (placement == "target" ? "TensorRT 10.3.0 on Orin (SM 8.7)" : ""));
}

TEST_CASE_FIXTURE(Copy, "text that is no manifest is refused") {
  const std::string whole = original.dump();
  for (const std::string& text : {std::string(), whole.substr(0, whole.size() / 2), whole + "}",
                                  std::string("{\"format\": 1e999}"), std::string("\"\xff\"")}) {
    write(text);
    CHECK(refusal() == Contains("not valid JSON"));
  }
  write(std::string(200000, '[') + std::string(200000, ']'));
  CHECK(refusal() == Contains("32 levels of nesting"));
}

TEST_CASE_FIXTURE(Copy, "any field may hold anything") {
  thin(original);
  write(original.dump());
  REQUIRE(refusal() == "");
  std::vector<std::string> pointers;
  collect(original, json::json_pointer(), pointers);
  const json values = json::parse(R"([null, -1, 0, 1, 16384, 9223372036854775807, "..", [], {}])");
  int refused = 0;
  for (const std::string& pointer : pointers)
    for (const json& value : values) {
      INFO(pointer, " = ", value.dump());
      edit(pointer, value);
      try {
        use();
      } catch (const BundleError&) {
        ++refused;
      } catch (const std::invalid_argument&) {  // a sampling default out of range
        ++refused;
      }
    }
  CHECK(refused > 300);
}

TEST_CASE_FIXTURE(Copy, "a manifest that disagrees with its graphs is an error on a real backend") {
  const std::pair<std::string, json> edits[] = {
      {"/buffers/target.tokens/dtype", "fp32"},
      {"/graphs/target/inputs", json::object()},
      {"/graphs/target/outputs", json::object()},
      {"/graphs/target/onnx", "tokenizer.json"},
  };
  for (const auto& [pointer, value] : edits) {
    edit(pointer, value);
    CHECK(message_of<std::runtime_error>([&] { use(open_backend("cpu", {1})); }) ==
          Contains("ONNX Runtime"));
  }
}
