// The loop. Every mode and every backend runs this one.
#pragma once

#include "decode/job.h"
#include "decode/round_timer.h"
#include "drafters/drafters.h"
#include "passes/ensemble.h"
#include "sampling/verifier.h"

namespace ssdc {

// It belongs to one thread at a time. When a call throws, no job has gained a token.
class Loop {
 public:
  Loop(const Manifest& manifest, const BackendFactory& backends);

  const std::vector<std::string>& warnings() const { return target_side_.warnings(); }
  // How many of a request's tokens a slot would spare it.
  int shared_with(int slot, const Request& request) const;
  // When a job has taken a slot.
  void begin(Job& job);
  // Whether it can join a round. Until then it needs `prefill`.
  bool is_ready(const Job& job);
  // Computes one chunk of a job's text. The target's last chunk of a prompt gives the first token.
  std::optional<RoundResult> prefill(Job& job);
  // Drafts a tree for each job, scores them all in one pass of the target, and keeps the accepted
  // paths. A job gets nothing if it has to restart.
  std::vector<std::optional<RoundResult>> round(const std::vector<Job*>& jobs);

  // As `Model::logits`.
  std::vector<float> logits(const std::string& role, int slot, const Request& request,
                            const Tree& tree);

 private:
  // What the phases of a round hand on. Each list has an entry for each job.
  struct Round {
    const std::vector<Job*>& jobs;
    std::vector<Draft> drafts{};
    std::vector<std::vector<int>> chosen{};  // nodes of the drafts' trees
    std::vector<Tree> trees{};               // of those nodes alone
    int nodes = 0;                           // in all of them
    std::vector<Pass> passes{};
    std::vector<std::optional<Verdict>> verdicts{};
  };

  // A chunk of a prompt whose log-probabilities are wanted, and so is no wider than a tree.
  std::optional<RoundResult> score_prompt(Job& job);
  void draft(Round& round);
  void choose(Round& round);
  void score(Round& round);
  void verify(Round& round);
  void commit(Round& round, const RoundTimer& timer);
  RoundResult emit(Job& job, const Tree& tree, Verdict verdict) const;
  // Puts a part's logits where the verifier reads them.
  void select_logits(const Pass& pass);
  void clear(int slot);

  const Manifest& manifest_;
  Executor target_side_;
  Executor draft_side_;  // SSD uses it on another thread
  const std::unique_ptr<Decoder> target_;
  Ensemble targets_;  // that one, and any further ones
  Verifier verifier_;
  Drafters drafters_;
};

}  // namespace ssdc
