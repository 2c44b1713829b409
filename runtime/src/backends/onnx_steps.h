// ONNX Runtime's sessions, bound to buffers that a backend owns. Any provider can use them.
#pragma once

#include <onnxruntime_cxx_api.h>

#include <map>
#include <set>

#include "ssdc/backend.h"

namespace ssdc {

class OnnxSteps {
 public:
  using Locate = std::function<void*(const std::string& buffer)>;

  // `memory` is ONNX Runtime's name for where the buffers are: "Cpu" or "Cuda". `threads` is for
  // the graphs that compute with its own operators.
  OnnxSteps(const char* memory, int device, int threads);

  // For a provider to add to, before the first `prepare`.
  Ort::SessionOptions& session_options() { return session_options_; }
  Ort::RunOptions& run_options() { return run_options_; }

  int prepare(const std::vector<Call>& calls, const Locate& locate);
  void run(int step);

 private:
  struct Ports {
    std::vector<const char*> names;  // into `names_`
    std::vector<Ort::Value> values;
  };

  // Values, and no IoBinding: that would copy an input once, when bound, if an operator on
  // another device reads it.
  struct BoundCall {
    std::string graph;
    Ort::Session* session;
    Ports inputs;
    Ports outputs;
  };

  Ort::Session& load(const Call& call);
  Ports bind(const std::vector<Binding>& bindings, const Locate& locate);

  const int threads_;
  Ort::Env environment_;
  Ort::MemoryInfo memory_;
  Ort::SessionOptions session_options_;
  Ort::RunOptions run_options_;
  std::map<std::filesystem::path, Ort::Session> sessions_;
  std::set<std::string> names_;
  std::vector<std::vector<BoundCall>> steps_;
};

}  // namespace ssdc
