// One model's passes. The tokens of all slots go through its weights together.
#pragma once

#include "cache.h"
#include "feature_table.h"
#include "policies/timeable.h"

namespace ssdc {

class Decoder : public Timeable {
 public:
  Decoder(Executor& executor, const Manifest& manifest, std::string role, const ModelSpec& spec);

  int slots() const { return static_cast<int>(caches_.size()); }
  Cache& cache(int slot) { return caches_[slot]; }
  const Cache& cache(int slot) const { return caches_[slot]; }

  // One pass, with a part for each of some slots.
  void run(std::vector<Pass>& passes);
  // Puts a part's logits at the start of `<role>.logits`, where the next step reads them.
  void show(const Pass& pass);
  // Scores a tree under the held tokens. Only checks need its logits on the host.
  std::vector<float> logits(int slot, const Tree& tree);

  // Computes and holds a chunk of the request's tokens before `count`. Returns that pass.
  Pass read_chunk(int slot, const Request& request, int count);
  // As many chunks as that takes.
  void extend(int slot, const Request& request, int count);
  // Holds the nodes of an accepted path, as far as they were computed. EAGLE-3 holds none, since it
  // computed them from guessed features: its next pass does them again, from the target's.
  void keep(int slot, const Tree& tree, const std::vector<int>& path);
  // Zeroes a cache. A mask does not stop NaN, so this follows any result that is not finite.
  void clear(int slot);

  // The most tokens that each of several slots can have in one pass.
  int widest_span() const { return widest_span_; }

  int width_for(int nodes) const override;
  void rehearse(int nodes) override;

 private:
  // A slot's buffers.
  struct Names {
    std::string scope;
    std::vector<std::string> caches;
  };

  void write_attention(const Pass& pass, int span);
  void write_packing(const std::vector<Pass>& passes, const Sizes& sizes);
  void write_follows(const std::vector<Pass>& passes, int width);
  void store_features(const Pass& pass, int first_token);
  // For the scratch `rows` that are about to be held.
  void keep_features(int slot, const std::vector<int>& rows);

  Executor& executor_;
  const std::string role_;
  const ModelSpec spec_;
  const int chunk_;
  const int depth_;
  int widest_span_ = 1;
  std::optional<FeatureTable> features_;  // if the bundle's draft is a head
  std::vector<Cache> caches_;
  std::vector<Names> names_;
};

}  // namespace ssdc
