// Drafting with a DFlash head. One pass fills in a block of masks after the root, which scores
// every level. Its caches hold only settled tokens, whose keys and values come from features.
#include "drafters/cached_drafter.h"
#include "drafters/levels.h"
#include "passes/features.h"

namespace ssdc {
namespace {

class BlockDecoder final : public Decoder {
 public:
  BlockDecoder(Executor& executor, const Manifest& manifest)
      : Decoder(executor, manifest, names::DRAFT, *manifest.draft), table_(*manifest.draft) {}

 private:
  // A settled token reads its own features, and one of the block has none.
  void before_pass(const std::vector<Pass>& passes, const Sizes& sizes) override {
    std::vector<int> follows;
    for (const Pass& pass : passes)
      for (int index = 0; index < static_cast<int>(pass.entries.size()); ++index)
        follows.push_back(index < pass.settled ? table_.after(pass.slot, pass.start + index) : -1);
    follows.resize(sizes.width, follows.back());
    executor_.write(names::DRAFT_FOLLOWS, follows);
  }

  const FeatureTable table_;
};

class DFlash final : public CachedDrafter, Timeable {
 public:
  DFlash(Executor& executor, const Manifest& manifest)
      : CachedDrafter(std::make_unique<BlockDecoder>(executor, manifest)),
        spec_(*manifest.draft),
        depth_(manifest.tree.depth),
        levels_(executor, manifest) {
    if (!spec_.block || spec_.block->size < spec_.levels)
      throw BundleError(
          "the manifest gives its dflash draft no \"block\" with room for its levels");
  }

  void grow(const Drafts& drafts, int) override {
    Drafts growing;
    std::vector<Pass> passes;
    for (Draft* draft : drafts) {
      if (is_broken(draft->slot) || draft->policy.frontier(draft->tree, 0).empty()) continue;
      growing.push_back(draft);
      passes.push_back(catch_up(draft->slot, draft->request));
    }
    if (growing.empty()) return;
    decoder->run(passes);
    for (std::size_t index = 0; index < growing.size(); ++index)
      if (!levels_.grow(*growing[index], passes[index].first_row)) fail(*growing[index]);
  }

  std::vector<float> logits(int slot, const Request& request, const Tree& tree) override {
    decoder->cache(slot).begin_check();
    std::vector<Pass> passes{catch_up(slot, request)};
    decoder->run(passes);
    return levels_.logits(tree);
  }

  Timeable& passes() override { return *this; }
  int width_for(int roots) const override { return roots; }
  void run_for_timing(int roots) override {
    std::vector<Pass> passes;
    for (int slot = 0; slot < roots; ++slot) {
      decoder->cache(slot).begin(/*reuse=*/false);
      passes.push_back(with_block({slot, 0, {}, {}}, 0));
    }
    decoder->run(passes);
    levels_.wait_for_pass();
  }

 private:
  // A pass over the tokens that were settled since the last, and then the block.
  Pass catch_up(int slot, const Request& request) {
    const int settled = request.size() - 1;
    const Cache& cache = decoder->cache(slot);
    decoder->rewind(slot, request);
    while (settled - cache.held() > depth_ + 1) decoder->read_chunk(slot, request, settled);
    return with_block(cache.text(request, settled), request.tokens.back());
  }

  // The block's last tokens are those that predict, one for each level.
  Pass with_block(Pass pass, Token root) const {
    const auto [size, mask] = *spec_.block;
    for (int index = 0; index < size; ++index) {
      const int row = pass.start + pass.settled + index;
      pass.entries.push_back({index ? mask : root, row, row, {row}});
    }
    pass.wanted.resize(std::min(spec_.levels, depth_ + 1));
    std::iota(pass.wanted.begin(), pass.wanted.end(), pass.settled + size - spec_.levels);
    return pass;
  }

  const ModelSpec& spec_;
  const int depth_;
  Levels levels_;
};

}  // namespace

std::unique_ptr<LearnedDrafter> make_dflash(Executor& executor, const Manifest& manifest) {
  return std::make_unique<DFlash>(executor, manifest);
}

}  // namespace ssdc
