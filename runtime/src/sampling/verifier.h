// Runs the `verify` graphs over the target's logits.
#pragma once

#include "sampling/inputs.h"

namespace ssdc {

struct Verdict {
  std::vector<int> path;           // the accepted nodes, from the root
  Token token;                     // the target's own next token after them
  std::vector<Logprobs> logprobs;  // if asked for: of the accepted tokens, and of that one
};

// Where the verifier expects the distribution that a node's children were drawn from.
Executor::Rows drawn_from(const Manifest& manifest, int slot, int node);

class Verifier {
 public:
  Verifier(Executor& executor, const Manifest& manifest);

  // Row i of the target's logits must be node i's. Empty if those that matter are not finite.
  std::optional<Verdict> verify(const Request& request, int slot, const Tree& tree);

 private:
  void write_trials(const Request& request, const Tree& tree, int rows, Rule rule);
  std::vector<int> run(const std::string& step, const Tree& tree);
  std::vector<Logprobs> read_logprobs(const Tree& tree, const Verdict& verdict, int count);

  Executor& executor_;
  const Manifest& manifest_;
  const TreeLimits limits_;
  const int vocabulary_;
  SamplingInputs inputs_;
};

}  // namespace ssdc
