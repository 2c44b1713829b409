// The loop. Every mode and every backend runs this one.
#pragma once

#include "drafters/medusa_drafter.h"
#include "job.h"
#include "policies/experience.h"
#include "ssd/lookahead.h"
#include "ssd/ssd_drafter.h"
#include "verifier.h"

namespace ssdc {

// It belongs to one thread at a time. When a call throws, no job has gained a token.
class Loop {
 public:
  Loop(const Manifest& manifest, const BackendFactory& backends);

  // How many of a request's tokens a slot would spare it.
  int shared_with(int slot, const Request& request) const;
  // When a job has taken a slot.
  void begin(Job& job);
  // Whether it can join a round. Until then it needs `prefill`.
  bool is_ready(const Job& job);
  // Computes one chunk of a job's text. The target's last chunk of a prompt gives the first token.
  std::optional<Delivery> prefill(Job& job);
  // Drafts a tree for each job, scores them all in one pass of the target, and keeps the accepted
  // paths. A job gets nothing if it has to restart.
  std::vector<std::optional<Delivery>> round(const std::vector<Job*>& jobs);

  // As `Model::logits`.
  std::vector<float> logits(const std::string& role, int slot, const Request& request,
                            const Tree& tree);

 private:
  // The drafters that serve a request now, in the order that they add to its tree.
  std::vector<Drafter*> drafters_for(const Request& request) const;
  // Whether it gets SSD's chains, and not a policy's trees.
  bool is_chained(const Request& request) const;
  std::unique_ptr<Policy> make_policy(const Request& request);
  Delivery emit(Job& job, const Tree& tree, Verdict verdict) const;

  const Manifest& manifest_;
  Executor target_side_;
  Executor draft_side_;  // SSD uses it on another thread
  Decoder target_;
  Verifier verifier_;
  std::optional<DraftModel> draft_;
  MedusaDrafter* medusa_ = nullptr;     // in its place, and among `drafters_`
  Timeable* timeable_draft_ = nullptr;  // whichever there is
  std::vector<std::unique_ptr<Drafter>> drafters_;
  Lookahead* lookahead_ = nullptr;  // among them, if the bundle can have one
  std::unique_ptr<SsdDrafter> ssd_;
  std::shared_ptr<Experience> experience_;  // null if the bundle's tree is fixed
};

}  // namespace ssdc
