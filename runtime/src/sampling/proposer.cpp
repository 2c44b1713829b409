#include "sampling/proposer.h"

#include <cmath>

#include "sampling/verifier.h"

namespace ssdc {
namespace {

// A candidate with less confidence than this is taken to be outside the draft's support.
constexpr float kLeastConfidence = 1e-20f;

}  // namespace

Proposer::Proposer(Executor& executor, const Manifest& manifest)
    : executor_(executor),
      manifest_(manifest),
      candidates_(manifest.tree.candidates),
      vocabulary_(manifest.draft->vocabulary),
      inputs_(executor, names::PROPOSE, vocabulary_,
              std::max(manifest.tree.depth, 2 * manifest.tree.chain)) {}

std::optional<Candidates> Proposer::propose(const Request& request, const Tree& tree,
                                            const std::vector<int>& nodes, Damping damping,
                                            std::optional<int> level) {
  const bool draws = request.rule() == Rule::rejection;
  inputs_.write(request, tree, nodes, draws ? Stream::proposal : Stream::token, level);
  if (draws)
    executor_.write(names::PROPOSE_DAMPING,
                    std::vector{static_cast<float>(std::clamp(damping.count, 1, candidates_)),
                                static_cast<float>(std::log(damping.factor))});
  return run(request.rule(), static_cast<int>(nodes.size()));
}

std::optional<Candidates> Proposer::predict(const Request& request, const Tree& tree,
                                            const std::vector<int>& nodes) {
  if (request.rule() != Rule::rejection) return propose(request, tree, nodes);
  // Rejection sampling is exact only if no tree depends on noise that the target has yet to use.
  inputs_.write(request, tree, nodes, std::nullopt);
  return run(Rule::coupled, static_cast<int>(nodes.size()));
}

void Proposer::send(const Executor::Rows& distribution, int slot, int node) {
  executor_.copy_rows(drawn_from(manifest_, slot, node), distribution);
}

std::optional<Candidates> Proposer::run(Rule rule, int rows) {
  executor_.run(executor_.find(step_name(names::PROPOSE, rule), {0, rows}));
  const auto tokens =
      executor_.read<Token>(names::PROPOSE_TOKENS, std::size_t{1} * rows * candidates_);
  const auto confidences = executor_.read<float>(names::PROPOSE_CONFIDENCE, tokens.size());
  Candidates result(rows);
  for (std::size_t index = 0; index < tokens.size(); ++index) {
    if (!std::isfinite(confidences[index]) || tokens[index] < 0 || tokens[index] >= vocabulary_)
      return std::nullopt;
    if (confidences[index] > kLeastConfidence)
      result[index / candidates_].push_back({tokens[index], confidences[index]});
  }
  return result;
}

}  // namespace ssdc
