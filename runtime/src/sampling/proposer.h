// Runs the `propose` graphs over the draft's logits.
#pragma once

#include <cmath>

#include "sampling/candidates.h"
#include "sampling/inputs.h"
#include "sampling/masker.h"
#include "sampling/verifier.h"

namespace ssdc {

// Saguaro sampling: the `count` likeliest tokens have their probabilities multiplied by `factor`.
struct Damping {
  int count = 1;
  double factor = 1;
};

// Row i of the draft's logits must be nodes[i]'s. A result is empty if they are not finite.
class Proposer {
 public:
  Proposer(Executor& executor, const Manifest& manifest)
      : executor_(executor),
        manifest_(manifest),
        candidates_(manifest.tree.candidates),
        vocabulary_(manifest.draft->vocabulary),
        inputs_(executor, names::PROPOSE, vocabulary_,
                std::max(manifest.tree.depth, 2 * manifest.tree.chain)),
        masker_(executor, names::DRAFT, names::PROPOSE, vocabulary_) {}

  // Children for the nodes. Under rejection sampling they are draws, from `distribution`.
  // `level` is as for `SamplingInputs`. With a `log`, they stay on the device.
  std::optional<Candidates> propose(const Request& request, const Tree& tree,
                                    const std::vector<int>& nodes, Damping damping = {},
                                    std::optional<int> level = {}, CandidateLog* log = nullptr) {
    const bool draws = request.rule() == Rule::rejection;
    masker_.apply(request, tree, nodes);
    inputs_.write(request, tree, nodes, draws ? Stream::proposal : Stream::token, level);
    const int rows = static_cast<int>(nodes.size());
    const std::string step = step_name(names::PROPOSE, request.rule());
    const std::string few = names::FEW.format(
        request.is_unfiltered() ? names::UNFILTERED.format(names::PROPOSE) : step);
    const bool wants_few = request.speculation == Speculation::trees && executor_.has(few);
    const int ranked = wants_few ? manifest_.tree.branching : candidates_;
    if (draws)
      executor_.write(names::PROPOSE_DAMPING,
                      std::vector{static_cast<float>(std::clamp(damping.count, 1, ranked)),
                                  static_cast<float>(std::log(damping.factor))});
    executor_.run(executor_.find(wants_few ? few : step, {0, rows}));
    return log ? log->add(rows, ranked) : read(rows, ranked);
  }

  // The tokens that the target is likeliest to choose after them.
  std::optional<Candidates> predict(const Request& request, const Tree& tree,
                                    const std::vector<int>& nodes) {
    if (request.rule() != Rule::rejection) return propose(request, tree, nodes);
    // Rejection sampling is exact only if no tree depends on noise that the target has yet to use.
    masker_.apply(request, tree, nodes);
    inputs_.write(request, tree, nodes, std::nullopt);
    const int rows = static_cast<int>(nodes.size());
    executor_.run(executor_.find(step_name(names::PROPOSE, Rule::coupled), {0, rows}));
    return read(rows, candidates_);
  }

  Executor::Rows distribution(int row) const {
    return {names::PROPOSE_DISTRIBUTION, row, vocabulary_};
  }
  // Gives the verifier the distribution that a node's children were drawn from.
  void send(const Executor::Rows& distribution, int slot, int node) {
    executor_.copy_rows(drawn_from(manifest_, slot, node), distribution);
  }

 private:
  std::optional<Candidates> read(int rows, int columns) {
    const auto tokens =
        executor_.read<Token>(names::PROPOSE_TOKENS, std::size_t{1} * rows * columns);
    const auto confidences = executor_.read<float>(names::PROPOSE_CONFIDENCE, tokens.size());
    Candidates result(rows);
    for (std::size_t index = 0; index < tokens.size(); ++index) {
      if (!std::isfinite(confidences[index]) || tokens[index] < 0 || tokens[index] >= vocabulary_)
        return std::nullopt;
      if (confidences[index] > kLeastConfidence)
        result[index / columns].push_back({tokens[index], confidences[index]});
    }
    return result;
  }

  Executor& executor_;
  const Manifest& manifest_;
  const int candidates_;
  const int vocabulary_;
  SamplingInputs inputs_;
  Masker masker_;
};

}  // namespace ssdc
