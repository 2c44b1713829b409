// Runs the `propose` graphs over the draft's logits.
#pragma once

#include "sampling/inputs.h"

namespace ssdc {

struct Candidate {
  Token token;
  float confidence;
};

// For each row, the best first, as far as the draft's support goes.
using Candidates = std::vector<std::vector<Candidate>>;

// Saguaro sampling: the `count` likeliest tokens have their probabilities multiplied by `factor`.
struct Damping {
  int count = 1;
  double factor = 1;
};

// Row i of the draft's logits must be nodes[i]'s. A result is empty if they are not finite.
class Proposer {
 public:
  Proposer(Executor& executor, const Manifest& manifest);

  // Children for the nodes. Under rejection sampling they are draws, from `distribution`.
  // `level` is as for `SamplingInputs`.
  std::optional<Candidates> propose(const Request& request, const Tree& tree,
                                    const std::vector<int>& nodes, Damping damping = {},
                                    std::optional<int> level = {});
  // The tokens that the target is likeliest to choose after them.
  std::optional<Candidates> predict(const Request& request, const Tree& tree,
                                    const std::vector<int>& nodes);

  Executor::Rows distribution(int row) const {
    return {names::PROPOSE_DISTRIBUTION, row, vocabulary_};
  }
  // Gives the verifier the distribution that a node's children were drawn from.
  void send(const Executor::Rows& distribution, int slot, int node);

 private:
  std::optional<Candidates> run(Rule rule, int rows);

  Executor& executor_;
  const Manifest& manifest_;
  const int candidates_;
  const int vocabulary_;
  SamplingInputs inputs_;
};

}  // namespace ssdc
