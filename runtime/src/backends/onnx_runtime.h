// ONNX Runtime's sessions, bound to buffers that a backend owns. Any provider can use them.
#pragma once

#include <map>
#include <set>

#include "backends/library.h"
#include "kernels/onnx/c_api.h"
#include "ssdc/backend.h"

namespace ssdc {

class OnnxSteps {
 public:
  using Locate = std::function<void*(const std::string& buffer, std::size_t size)>;

  // `threads` is for the graphs that compute with ONNX Runtime's own operators.
  OnnxSteps(const Library& library, int threads, Locate locate);

  // One of these must be called, before the first `prepare`.
  void use_cpu();
  void use_cuda(int device, void* stream);

  int prepare(const std::vector<Call>& calls);
  void run(int step);

  std::vector<std::string> warnings;

 private:
  using Handle = std::shared_ptr<void>;

  struct Ports {
    std::vector<const char*> names;  // into `names_`
    std::vector<void*> values;       // into `values_`
  };

  // Values, and no IoBinding: that would copy an input once, when bound, if an operator on
  // another device reads it.
  struct BoundCall {
    std::string graph;
    void* session;
    Ports inputs;
    Ports outputs;
  };

  template <class Entry, class... Arguments>
  void call(Entry entry, Arguments... arguments) const;
  template <class Create, class Release, class... Arguments>
  Handle make(Create create, Release release, Arguments... arguments) const;
  void* load(const Call& call);
  void lend(const std::filesystem::path& weights, void* options);
  void warn_of_cpu_operators(const Call& call, void* session);
  Ports bind(const std::vector<Binding>& bindings);

  const ort::Base* const base_;
  const std::string version_;  // for messages
  const ort::Table* const table_;
  const int threads_;
  const Locate locate_;
  bool names_cpu_operators_ = false;
  Handle environment_, memory_, session_options_, run_options_;
  std::vector<Handle> mapped_;  // files that the sessions read
  std::map<std::filesystem::path, Handle> sessions_;
  std::set<std::string> names_;
  std::vector<Handle> values_;
  std::vector<std::vector<BoundCall>> steps_;
};

// For a process that is about to exit under its other threads. Waits for those that are inside
// ONNX Runtime, whose statics will be destroyed, and stops for good any that would enter it later.
void close_onnx_runtime();

}  // namespace ssdc
