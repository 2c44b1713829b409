// The inputs of logit processing, which `propose` and `verify` each have a set of.
#pragma once

#include "passes/executor.h"
#include "passes/request.h"
#include "passes/tree.h"
#include "sampling/random.h"

namespace ssdc {

class SamplingInputs {
 public:
  // `scope` is "propose" or "verify", and `depth` that of the deepest node that it is given.
  SamplingInputs(Executor& executor, std::string scope, int vocabulary, int depth);

  // For a step whose rows are `nodes`: the settings, their paths, and the keys of their noise, if
  // there is to be any. Under `Stream::token` a key depends on a position alone. With
  // `level`, each node is that deep in the chain of a later round, and gets that round's keys.
  void write(const Request& request, const Tree& tree, const std::vector<int>& nodes,
             std::optional<Stream> noise, std::optional<int> level = {});

 private:
  void write_settings(const Options& options, bool noisy);
  void write_counts(const Request& request);

  Executor& executor_;
  const std::string scope_;
  const int vocabulary_;
  const int depth_;
  std::vector<int> counts_;  // for each token: twice its count in the output, plus 1 if prompted
  std::uint64_t owner_ = 0;  // the request whose counts are on the device; 0 for none
  int counted_ = 0;          // how many of its tokens they include
};

}  // namespace ssdc
