// The inputs of logit processing, which `propose` and `verify` each have a set of.
#pragma once

#include "executor.h"
#include "random.h"
#include "request.h"
#include "tree.h"

namespace ssdc {

// `Status` in the compiler's graphs/scores.py.
enum class Status { ok, too_wide, not_finite };

class SamplingInputs {
 public:
  // `scope` is "propose" or "verify".
  SamplingInputs(Executor& executor, std::string scope, int vocabulary, int depth);

  // Before a request's first round, or its first since another request's.
  void begin(const Request& request);
  // For a step whose rows are `nodes`: their paths, and the keys of their noise.
  // Under `Stream::token` a key depends on a position alone.
  void write(const Request& request, const Tree& tree, const std::vector<int>& nodes, Stream noise);

 private:
  void count(const Request& request);

  Executor& executor_;
  const std::string scope_;
  const int vocabulary_;
  const int depth_;
  std::vector<int> counts_;  // for each token: twice its count in the output, plus 1 if prompted
  int counted_ = 0;          // tokens of the request that the device's counts include
};

}  // namespace ssdc
