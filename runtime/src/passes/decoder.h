// One model's passes. The tokens of all slots go through its weights together.
#pragma once

#include "passes/cache.h"
#include "passes/executor.h"
#include "passes/timeable.h"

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
  void select_logits(const Pass& pass);
  // Scores a tree under the held tokens. Only checks need its logits on the host.
  std::vector<float> logits(int slot, const Tree& tree);

  // Computes and holds a chunk of the request's tokens before `count`. Returns that pass.
  Pass read_chunk(int slot, const Request& request, int count);
  // As many chunks as that takes.
  void extend(int slot, const Request& request, int count);
  // For checks: holds all but the newest of its tokens, whatever the slot held before.
  void read_prompt(int slot, const Request& request);
  // Holds the nodes of an accepted path, as far as they were computed.
  virtual void keep(int slot, const Tree& tree, const std::vector<int>& path);
  // Zeroes a cache. A mask does not stop NaN, so this follows any result that is not finite.
  void clear(int slot);

  // The most tokens that each of several slots can have in one pass.
  int widest_span() const { return widest_span_; }

  int width_for(int nodes) const override;
  void run_for_timing(int nodes) override;

 protected:
  // For a decoder whose graphs have further inputs and outputs. `first_token` is the place of a
  // part's first entry in the whole pass, and `rows` are the scratch rows about to be held.
  virtual void before_pass(const std::vector<Pass>&, const Sizes&) {}
  virtual void after_pass(const Pass&, int /*first_token*/) {}
  virtual void before_keeping(int /*slot*/, const std::vector<int>& /*rows*/) {}
  // Whether a node needs its parent's result, and so cannot share its pass.
  virtual bool waits_for_parents() const { return false; }

  Executor& executor_;

 private:
  struct SlotBuffers {
    std::string scope;
    std::vector<std::string> caches;
  };

  void write_attention(const Pass& pass, int span);
  void write_packing(const std::vector<Pass>& passes, const Sizes& sizes);

  const std::string role_;
  const ModelSpec spec_;
  const int chunk_;
  const int depth_;
  int widest_span_ = 1;
  std::vector<Cache> caches_;
  std::vector<SlotBuffers> buffers_;
};

}  // namespace ssdc
