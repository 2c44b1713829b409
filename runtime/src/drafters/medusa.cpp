// Drafting with Medusa heads. One pass over the target's newest features scores every level.
#include "drafters/levels.h"
#include "passes/features.h"

namespace ssdc {
namespace {

class Medusa final : public LearnedDrafter, Timeable {
 public:
  Medusa(Executor& executor, const Manifest& manifest)
      : executor_(executor), spec_(*manifest.draft), table_(spec_), levels_(executor, manifest) {}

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
    for (int root = 0; root < static_cast<int>(growing.size()); ++root)
      growing[root]->stats.draft_failed |= !levels_.grow(*growing[root], root * spec_.levels);
  }

  std::vector<float> logits(int slot, const Request& request, const Tree& tree) override {
    run({table_.before_root(slot, request)});
    return levels_.logits(tree);
  }

  Timeable& passes() override { return *this; }
  int width_for(int roots) const override {
    return executor_.find(names::DRAFT, {roots}).sizes.width;
  }
  void run_for_timing(int roots) override {
    run(std::vector<int>(roots));
    levels_.wait_for_pass();
  }

 private:
  void run(std::vector<int> follows) {
    const auto& step = executor_.find(names::DRAFT, {static_cast<int>(follows.size())});
    follows.resize(step.sizes.width, follows.back());
    executor_.write(names::DRAFT_FOLLOWS, follows);
    executor_.run(step);
  }

  Executor& executor_;
  const ModelSpec& spec_;
  const FeatureTable table_;
  Levels levels_;
};

}  // namespace

std::unique_ptr<LearnedDrafter> make_medusa(Executor& executor, const Manifest& manifest) {
  return std::make_unique<Medusa>(executor, manifest);
}

}  // namespace ssdc
