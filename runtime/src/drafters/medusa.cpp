// Drafting with Medusa heads. One pass over the target's newest features scores every level.
#include "drafters/branching.h"
#include "passes/features.h"

namespace ssdc {
namespace {

class Medusa final : public LearnedDrafter, Timeable {
 public:
  Medusa(Executor& executor, const Manifest& manifest)
      : executor_(executor),
        manifest_(manifest),
        spec_(*manifest.draft),
        table_(spec_),
        proposer_(executor, manifest) {}

  void grow(const Drafts& drafts, int) override {
    Drafts growing;
    std::vector<int> follows;
    for (Draft* draft : drafts) {
      if (draft->policy.frontier(draft->tree, 0).empty()) continue;
      growing.push_back(draft);
      follows.push_back(table_.before_root(draft->slot, draft->request));
    }
    if (growing.empty()) return;
    run(std::move(follows));

    for (int root = 0; root < static_cast<int>(growing.size()); ++root) {
      Draft& draft = *growing[root];
      for (int level = 0; level < std::min(draft.depth, spec_.levels); ++level) {
        const auto frontier = level ? draft.policy.frontier(draft.tree, level) : std::vector{0};
        if (frontier.empty()) break;
        select_logits(root, level, static_cast<int>(frontier.size()));
        if (branch(draft, frontier, proposer_, manifest_)) continue;
        draft.stats.draft_failed = true;
        break;
      }
    }
  }

  // A node gets the logits of its depth's head.
  std::vector<float> logits(int slot, const Request& request, const Tree& tree) override {
    run({table_.before_root(slot, request)});
    std::vector<float> logits;
    for (const int node : tree.all()) {
      if (tree[node].depth >= spec_.levels)
        throw std::invalid_argument("the tree is deeper than the Medusa heads reach");
      select_logits(0, tree[node].depth, 1);
      const auto row = executor_.read<float>(logits_, spec_.vocabulary);
      logits.insert(logits.end(), row.begin(), row.end());
    }
    return logits;
  }

  Timeable& passes() override { return *this; }
  int width_for(int roots) const override {
    return executor_.find(names::DRAFT, {roots}).sizes.width;
  }
  void run_for_timing(int roots) override {
    run(std::vector<int>(roots));
    executor_.read<float>(packed_, 1);
  }

 private:
  void run(std::vector<int> follows) {
    const auto& step = executor_.find(names::DRAFT, {static_cast<int>(follows.size())});
    follows.resize(step.sizes.width, follows.back());
    executor_.write(names::DRAFT_FOLLOWS, follows);
    executor_.run(step);
  }

  // Puts a level's logits, for one of the pass's roots, in the first `rows` rows of `draft.logits`.
  void select_logits(int root, int level, int rows) {
    for (int row = 0; row < rows; ++row)
      executor_.copy_rows({logits_, row, spec_.vocabulary},
                          {packed_, root * spec_.levels + level, spec_.vocabulary});
  }

  Executor& executor_;
  const Manifest& manifest_;
  const ModelSpec& spec_;
  const FeatureTable table_;
  const std::string logits_ = names::LOGITS.format(names::DRAFT);
  const std::string packed_ = names::PACKED.format(names::DRAFT);
  Proposer proposer_;
};

}  // namespace

std::unique_ptr<LearnedDrafter> make_medusa(Executor& executor, const Manifest& manifest) {
  return std::make_unique<Medusa>(executor, manifest);
}

}  // namespace ssdc
