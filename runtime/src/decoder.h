// One model's passes. The tokens of all slots go through its weights together.
#pragma once

#include "cache.h"
#include "executor.h"

namespace ssdc {

class Decoder {
 public:
  Decoder(Executor& executor, const Manifest& manifest, std::string role, const ModelSpec& spec);

  int slots() const { return static_cast<int>(caches_.size()); }
  Cache& cache(int slot) { return caches_[slot]; }
  const Cache& cache(int slot) const { return caches_[slot]; }

  // One pass, with a part for each of some slots.
  void run(std::vector<Pass>& passes);
  // Puts a part's logits at the start of `<role>.logits`, where the next step reads them.
  void show(const Pass& pass);
  // The same, on the host. Only checks need them there.
  std::vector<float> read_logits(const Pass& pass);

  // Computes and holds a chunk of the request's tokens before `count`. Returns that pass.
  Pass read_chunk(int slot, const Request& request, int count);
  // As many chunks as that takes.
  void extend(int slot, const Request& request, int count);
  // Holds the nodes of an accepted path, as far as they were computed.
  void keep(int slot, const Tree& tree, const std::vector<int>& path);
  // Zeroes a cache. A mask does not stop NaN, so this follows any result that is not finite.
  void clear(int slot);

  // The width that a pass of `nodes` tree nodes, spread over the slots, is padded to.
  int width_for(int nodes) const;
  // Runs such a pass to its end, only so that it can be timed. The caches are forgotten.
  void rehearse(int nodes);

 private:
  // A slot's buffers.
  struct Names {
    std::string scope;
    std::vector<std::string> caches;
  };

  void write_attention(const Pass& pass, int span);
  void write_packing(const std::vector<Pass>& passes, const Sizes& sizes);

  Executor& executor_;
  const std::string role_;
  const ModelSpec spec_;
  const int chunk_;
  const int depth_;
  std::vector<Cache> caches_;
  std::vector<Names> names_;
};

}  // namespace ssdc
