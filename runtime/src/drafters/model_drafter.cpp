#include "drafters/model_drafter.h"

#include <cmath>

namespace ssdc {
namespace {

// A candidate with less confidence than this is taken to be outside the draft's support.
constexpr float kLeastConfidence = 1e-20f;

}  // namespace

ModelDrafter::ModelDrafter(Executor& executor, const Manifest& manifest, Decoder& decoder)
    : executor_(executor),
      branching_(manifest.tree.branching),
      vocabulary_(manifest.draft->vocabulary),
      target_vocabulary_(manifest.target.vocabulary),
      decoder_(decoder),
      inputs_(executor, "propose", vocabulary_, manifest.tree.depth) {}

void ModelDrafter::begin(const Request& request) {
  decoder_.begin(request);
  inputs_.begin(request);
  broken_ = false;
}

void ModelDrafter::prefill(const Request& request) {
  if (broken_) return;
  decoder_.rewind(request, request.size() - 1);
  decoder_.extend(request, request.prompt_size);
}

bool ModelDrafter::grow(const Request& request, Tree& tree, int depth, Policy& policy) {
  if (broken_) return false;
  for (int level = 0; level < depth; ++level) {
    const std::vector<int> frontier = policy.frontier(tree, level);
    if (frontier.empty()) break;
    if (level == 0) {  // one pass catches up with the accepted tokens and scores the root
      decoder_.rewind(request, request.size() - 1);
      decoder_.extend(request, request.size());
    } else {
      decoder_.score(tree, frontier);
    }
    if (branch(request, tree, frontier, policy)) continue;

    // NaN may have been left by another request. If it returns in a clean cache, it is our own.
    broken_ = decoder_.is_clean();
    decoder_.clear();
    return level > 0 ? !broken_ : grow(request, tree, depth, policy);
  }
  return true;
}

void ModelDrafter::accept(const Tree& tree, const std::vector<int>& path) {
  decoder_.keep(tree, path);
}

void ModelDrafter::add(Tree& tree, int parent, Token token, bool drawn, Evidence evidence) {
  const int twin = tree.find(parent, token);  // from prompt lookup
  if (twin && !drawn) {
    tree.evidence(twin).rank = evidence.rank;
    tree.evidence(twin).confidence = evidence.confidence;
  } else {
    // A draw that repeats a sibling is still a trial: leaving it out would bias the residual.
    evidence.futile = twin != 0;
    tree.add(parent, token, drawn, evidence);
  }
}

bool ModelDrafter::branch(const Request& request, Tree& tree, const std::vector<int>& frontier,
                          Policy& policy) {
  const int rows = static_cast<int>(frontier.size());
  const bool drawn = request.rule() == Rule::rejection;
  inputs_.write(request, tree, frontier, drawn ? Stream::proposal : Stream::token);
  executor_.run(executor_.find(step_name("propose", request.rule()), {0, rows}));
  const auto tokens = executor_.read<Token>("propose.tokens", frontier.size() * branching_);
  const auto confidences = executor_.read<float>("propose.confidence", tokens.size());
  for (std::size_t index = 0; index < tokens.size(); ++index)
    if (std::isnan(confidences[index]) || tokens[index] < 0 || tokens[index] >= vocabulary_)
      return false;

  for (int row = 0; row < rows; ++row) {
    const int node = frontier[row], first = row * branching_;
    std::vector<float> offered;
    for (int rank = 0; rank < branching_ && confidences[first + rank] > kLeastConfidence; ++rank)
      offered.push_back(confidences[first + rank]);
    const int count =
        std::min(policy.children(tree, node, offered), static_cast<int>(offered.size()));
    if (!drawn)
      for (const int child : tree[node].children)
        tree.evidence(child).contradicted = tree[child].token != tokens[first];
    for (int rank = 0; rank < count; ++rank)
      add(tree, node, tokens[first + rank], drawn, {rank, offered[rank]});
    if (drawn && count > 0)
      executor_.copy_row("verify.draft", node, target_vocabulary_, "propose.distribution", row,
                         vocabulary_);
  }
  return true;
}

}  // namespace ssdc
