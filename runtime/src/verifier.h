// Runs the `verify` graphs over the target's logits.
#pragma once

#include "sampling.h"

namespace ssdc {

struct Verdict {
  std::vector<int> path;  // the accepted nodes, from the root
  Token token;            // the target's own next token after them
};

class Verifier {
 public:
  Verifier(Executor& executor, const Manifest& manifest);

  void begin(const Request& request) { inputs_.begin(request); }
  // Row i of the target's logits must be node i's. Empty if those that matter are not finite.
  std::optional<Verdict> judge(const Request& request, const Tree& tree);

 private:
  void write_trials(const Request& request, const Tree& tree, int rows, Rule rule);
  std::vector<int> run(const std::string& step, const Tree& tree);

  Executor& executor_;
  const TreeLimits limits_;
  const int vocabulary_;
  SamplingInputs inputs_;
};

}  // namespace ssdc
