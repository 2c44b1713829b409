// Drafting with a smaller language model, one pass for each level of the tree.
#pragma once

#include "decoder.h"
#include "drafters/drafter.h"
#include "sampling.h"

namespace ssdc {

class ModelDrafter : public Drafter {
 public:
  ModelDrafter(Executor& executor, const Manifest& manifest, Decoder& decoder);

  void begin(const Request& request) override;
  void prefill(const Request& request) override;
  bool grow(const Request& request, Tree& tree, int depth, Policy& policy) override;
  void accept(const Tree& tree, const std::vector<int>& path) override;

 private:
  static void add(Tree& tree, int parent, Token token, bool drawn, Evidence evidence);
  // Gives children to `frontier`, whose logits are ready. False if those are not finite.
  bool branch(const Request& request, Tree& tree, const std::vector<int>& frontier, Policy& policy);

  Executor& executor_;
  const int branching_;
  const int vocabulary_;
  const int target_vocabulary_;
  Decoder& decoder_;
  SamplingInputs inputs_;
  bool broken_ = false;  // until the next request
};

}  // namespace ssdc
