#include "drafters/medusa_drafter.h"

#include "drafters/branching.h"

namespace ssdc {

MedusaDrafter::MedusaDrafter(Executor& executor, const Manifest& manifest)
    : executor_(executor),
      manifest_(manifest),
      spec_(*manifest.draft),
      features_(spec_),
      proposer_(executor, manifest) {}

void MedusaDrafter::grow(const Drafts& drafts, int) {
  Drafts growing;
  std::vector<int> follows;
  for (Draft* draft : drafts) {
    if (draft->policy->frontier(draft->tree, 0).empty()) continue;
    growing.push_back(draft);
    follows.push_back(before_root(draft->slot, draft->request));
  }
  if (growing.empty()) return;
  run(std::move(follows));

  for (int root = 0; root < static_cast<int>(growing.size()); ++root) {
    Draft& draft = *growing[root];
    for (int level = 0; level < std::min(draft.depth, spec_.levels); ++level) {
      const auto frontier = level ? draft.policy->frontier(draft.tree, level) : std::vector{0};
      if (frontier.empty()) break;
      show(root, level, static_cast<int>(frontier.size()));
      if (branch(draft, frontier, proposer_, manifest_)) continue;
      draft.stats.draft_failed = true;
      break;
    }
  }
}

std::vector<float> MedusaDrafter::logits(int slot, const Request& request, const Tree& tree) {
  run({before_root(slot, request)});
  std::vector<float> logits;
  for (const int node : tree.all()) {
    if (tree[node].depth >= spec_.levels)
      throw std::invalid_argument("the tree is deeper than the Medusa heads reach");
    show(0, tree[node].depth, 1);
    const auto row = executor_.read<float>("draft.logits", spec_.vocabulary);
    logits.insert(logits.end(), row.begin(), row.end());
  }
  return logits;
}

int MedusaDrafter::width_for(int roots) const {
  return executor_.find("draft", {roots}).sizes.width;
}

void MedusaDrafter::rehearse(int roots) {
  run(std::vector<int>(roots));
  executor_.read<float>("draft.packed", 1);
}

int MedusaDrafter::before_root(int slot, const Request& request) const {
  return features_.after(slot, request.size() - 2);
}

void MedusaDrafter::run(std::vector<int> follows) {
  const auto& step = executor_.find("draft", {static_cast<int>(follows.size())});
  follows.resize(step.sizes.width, follows.back());
  executor_.write("draft.follows", follows);
  executor_.run(step);
}

void MedusaDrafter::show(int root, int level, int rows) {
  for (int row = 0; row < rows; ++row)
    executor_.copy_rows({"draft.logits", row, spec_.vocabulary},
                        {"draft.packed", root * spec_.levels + level, spec_.vocabulary});
}

}  // namespace ssdc
