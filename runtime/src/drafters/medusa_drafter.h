// Drafting with Medusa heads. One pass over the target's newest features scores every level.
#pragma once

#include "drafters/drafter.h"
#include "drafters/proposer.h"
#include "feature_table.h"
#include "policies/timeable.h"

namespace ssdc {

class MedusaDrafter : public Drafter, public Timeable {
 public:
  MedusaDrafter(Executor& executor, const Manifest& manifest);

  void grow(const Drafts& drafts, int batch) override;
  // For each node, the logits of its depth's head. Only checks need them on the host.
  std::vector<float> logits(int slot, const Request& request, const Tree& tree);

  int width_for(int roots) const override;
  void rehearse(int roots) override;

 private:
  // Where the features before a request's newest token are in the table.
  int before_root(int slot, const Request& request) const;
  void run(std::vector<int> follows);
  // Puts a level's logits, for one of the pass's roots, in the first `rows` rows of `draft.logits`.
  void show(int root, int level, int rows);

  Executor& executor_;
  const Manifest& manifest_;
  const ModelSpec& spec_;
  const FeatureTable features_;
  Proposer proposer_;
};

}  // namespace ssdc
