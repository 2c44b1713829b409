#include "passes/executor.h"
#include "strict_backend.h"
#include "toy_bundle.h"

using namespace ssdc;

namespace {

// One graph, placed "here", from a buffer that lives "there" to another that does.
Manifest two_placements() {
  Manifest manifest{};
  manifest.buffers["in"] = {"there", DType::int32, 16};
  manifest.buffers["out"] = {"there", DType::int32, 16};
  for (const int width : {4, 1, 2}) {
    Call call{};
    call.inputs = {{"x", "in", DType::int32, {width}}};
    call.outputs = {{"y", "out", DType::int32, {width}}};
    manifest.steps.push_back({"step", {width, 0, 0}, {{"here", call}}});
  }
  return manifest;
}

struct TwoBackends {
  std::shared_ptr<StrictBackend> here = std::make_shared<StrictBackend>();
  std::shared_ptr<StrictBackend> there = std::make_shared<StrictBackend>();
  Manifest manifest = two_placements();
  Executor executor{manifest, [this](const std::string& placement) {
                      return placement == "here" ? here : there;
                    }};
};

}  // namespace

TEST_CASE_FIXTURE(TwoBackends, "the smallest shape that fits is chosen") {
  CHECK(executor.find("step", {1}).sizes.width == 1);
  CHECK(executor.find("step", {3}).sizes.width == 4);
  CHECK_THROWS_AS(executor.find("step", {5}), BundleError);
  CHECK_THROWS_AS(executor.find("other"), BundleError);
}

TEST_CASE_FIXTURE(TwoBackends, "a graph reaches another backend's buffers through mirrors") {
  executor.run(executor.find("step", {2}));
  CHECK(here->log == std::vector<std::string>{"write in", "run", "read out"});
  CHECK(there->log == std::vector<std::string>{"read in", "write out"});
}

TEST_CASE_FIXTURE(TwoBackends, "a bad name or range never reaches a backend") {
  CHECK_THROWS_AS(executor.write("in", std::vector<int>(5)), BundleError);
  CHECK_THROWS_AS(executor.write("in", std::vector<int>(1), 4), BundleError);
  CHECK_THROWS_AS(executor.read<int>("out", 5), BundleError);
  CHECK_THROWS_AS(executor.copy_rows({"out", 2, 2}, {"in", 0, 2}), BundleError);
  CHECK_THROWS_AS(executor.zero("other"), BundleError);
  CHECK(there->log.empty());
}
