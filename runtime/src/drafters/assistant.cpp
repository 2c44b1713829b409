// Drafting with Gemma 4's assistant, which attends over the target's caches and keeps none itself.
#include "drafters/draft_model.h"
#include "drafters/head_decoder.h"

namespace ssdc {
namespace {

class AssistantDecoder final : public HeadDecoder {
 public:
  using HeadDecoder::HeadDecoder;

  void rewind(int slot, const Sequence& text) override {
    cache(slot).drop_scratch();
    cache(slot).assume(text, text.size() - 1);
    roots_[slot] = text.size() - 1;
  }

 private:
  // Every node stands where its root does, and sees the settled tokens before that.
  int position_of(const Pass& pass, const Pass::Entry& entry) const override {
    return entry.position ? roots_[pass.slot] : 0;
  }

  std::vector<int> roots_ = std::vector<int>(slots());
};

}  // namespace

std::unique_ptr<LearnedDrafter> make_assistant(Executor& executor, const Manifest& manifest) {
  return std::make_unique<DraftModel>(executor, manifest,
                                      std::make_unique<AssistantDecoder>(executor, manifest));
}

}  // namespace ssdc
