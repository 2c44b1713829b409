// The chance that the target accepts a node once it has accepted the node's parent.
#pragma once

#include <array>

#include "passes/tree.h"

namespace ssdc {

// The evidence gives a prior, and what the target really did corrects it in log-odds: quickly for
// a whole drafter, which may suit one text and not the next, and slowly for each band of priors.
class Acceptance {
 public:
  double operator()(const Evidence& evidence) const;
  void learn(const Evidence& evidence, bool accepted);
  // A round has passed. What was learnt grows less certain, so after a long pause a few trials
  // are enough to change it.
  void age();

 private:
  // A Gaussian belief, updated as in an extended Kalman filter.
  struct Correction {
    double mean = 0;
    double variance = 0.5;
  };

  enum Source { draft_first, draft_other, lookup, contradicted, agreed, kSources };
  static constexpr int kBands = 8;

  struct Prior {
    int drafter;  // 0 for the draft, 1 for lookup
    int band;     // an index of `bands_`
    double log_odds;
  };

  static Prior prior(const Evidence& evidence);

  std::array<Correction, 2> drafters_;
  std::array<Correction, kSources * kBands> bands_;
};

}  // namespace ssdc
