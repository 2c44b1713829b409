// Growing a tree from one pass that scored all its levels. The nodes of a level share their logits.
#pragma once

#include "drafters/branching.h"

namespace ssdc {

// `first` is the row of `draft.packed` that has the root's logits. Each level's are in the next.
class Levels {
 public:
  Levels(Executor& executor, const Manifest& manifest)
      : executor_(executor),
        manifest_(manifest),
        spec_(*manifest.draft),
        proposer_(executor, manifest) {}

  // The policy must have asked for the root. False if the logits are not finite.
  bool grow(Draft& draft, int first) {
    for (int level = 0; level < std::min(draft.depth, spec_.levels); ++level) {
      const auto frontier = level ? draft.policy.frontier(draft.tree, level) : std::vector{0};
      if (frontier.empty()) break;
      select(first + level, static_cast<int>(frontier.size()));
      if (!branch(draft, frontier, proposer_, manifest_)) return false;
    }
    return true;
  }

  // As `LearnedDrafter::logits`, after a pass for that one root.
  std::vector<float> logits(const Tree& tree) {
    std::vector<float> logits;
    for (const int node : tree.all()) {
      if (tree[node].depth >= std::min(spec_.levels, manifest_.tree.depth + 1))
        throw std::invalid_argument("the tree is deeper than the " + spec_.kind + " heads reach");
      select(tree[node].depth, 1);
      const auto row = executor_.read<float>(logits_, spec_.vocabulary);
      logits.insert(logits.end(), row.begin(), row.end());
    }
    return logits;
  }

  void wait_for_pass() { executor_.read<float>(packed_, 1); }

 private:
  // Puts a row of the pass in the first `rows` rows of `draft.logits`.
  void select(int source, int rows) {
    for (int row = 0; row < rows; ++row)
      executor_.copy_rows({logits_, row, spec_.vocabulary}, {packed_, source, spec_.vocabulary});
  }

  Executor& executor_;
  const Manifest& manifest_;
  const ModelSpec& spec_;
  const std::string logits_ = names::LOGITS.format(names::DRAFT);
  const std::string packed_ = names::PACKED.format(names::DRAFT);
  Proposer proposer_;
};

}  // namespace ssdc
