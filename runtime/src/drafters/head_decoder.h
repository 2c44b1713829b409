// A small decoder whose tokens each read the features before them, as EAGLE-3's and MTP's do.
#pragma once

#include "passes/features.h"

namespace ssdc {

class HeadDecoder : public Decoder {
 public:
  HeadDecoder(Executor& executor, const Manifest& manifest)
      : Decoder(executor, manifest, names::DRAFT, *manifest.draft), table_(*manifest.draft) {}

  // It computed the nodes from guessed features, so its next pass does them again, from true ones.
  void keep(int slot, const Tree&, const std::vector<int>&) override { cache(slot).drop_scratch(); }

 private:
  void before_pass(const std::vector<Pass>& passes, const Sizes& sizes) override {
    std::vector<int> follows;
    for (const Pass& pass : passes)
      for (const Pass::Entry& entry : pass.entries)
        follows.push_back(table_.after(pass.slot, entry.follows));
    follows.resize(sizes.width, follows.back());
    executor_.write(names::DRAFT_FOLLOWS, follows);
  }

  // A node's state is the head's guess at the features that the node's children will read.
  void after_pass(const Pass& pass, int) override {
    if (pass.in_tree)
      table_.store(executor_, pass.slot, pass.start + pass.wanted.front(), names::DRAFT_STATES,
                   pass.first_row, static_cast<int>(pass.wanted.size()));
  }

  bool waits_for_parents() const override { return true; }

  const FeatureTable table_;
};

}  // namespace ssdc
