// The chance that the target accepts a node once it has accepted the node's parent.
#pragma once

#include <array>
#include <cmath>

#include "passes/tree.h"

namespace ssdc {

// Variance gained in a round, and its limit.
inline constexpr double kDrafterDrift = 0.01, kBandDrift = 0.0005, kMostVariance = 2;

// A repeat that has gone on for long tends to go on: 0.25 after one token, 0.84 after sixteen.
inline double lookup_prior(int match) { return match / (match + 3.0); }

// The evidence gives a prior, and what the target really did corrects it in log-odds: quickly for
// a whole drafter, which may suit one text and not the next, and slowly for each band of priors.
class Acceptance {
 public:
  double operator()(const Evidence& evidence) const {
    if (evidence.futile) return 0;
    if (evidence.forced) return 1;
    const auto [drafter, band, log_odds] = prior(evidence);
    return 1 / (1 + std::exp(-(log_odds + drafters_[drafter].mean + bands_[band].mean)));
  }

  void learn(const Evidence& evidence, bool accepted) {
    if (evidence.forced) return;
    const double chance = (*this)(evidence), information = chance * (1 - chance);
    const Prior where = prior(evidence);
    Correction* const parts[] = {&drafters_[where.drafter], &bands_[where.band]};
    const double damping = 1 + information * (parts[0]->variance + parts[1]->variance);
    for (Correction* part : parts) {
      const double gain = part->variance / damping;
      // The bound keeps a long run of one result from taking as long to unlearn.
      part->mean = std::clamp(part->mean + gain * (accepted - chance), -4.0, 4.0);
      part->variance *= 1 - gain * information;
    }
  }

  // A round has passed. What was learnt grows less certain, so after a long pause a few trials
  // are enough to change it.
  void age() {
    for (Correction& part : drafters_)
      part.variance = std::min(part.variance + kDrafterDrift, kMostVariance);
    for (Correction& part : bands_)
      part.variance = std::min(part.variance + kBandDrift, kMostVariance);
  }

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

  static Prior prior(const Evidence& evidence) {
    Source source = evidence.rank == 0 ? draft_first : draft_other;
    double chance = evidence.confidence;
    if (evidence.match > 0) {
      const double repeats = lookup_prior(evidence.match);
      source = evidence.rank == 0 ? agreed : evidence.contradicted ? contradicted : lookup;
      chance = source == agreed         ? 1 - (1 - chance) * (1 - repeats)
               : source == contradicted ? std::max(chance, repeats / 3)
                                        : repeats;
    }
    chance = std::clamp(chance, 0.002, 0.98);
    return {evidence.match > 0, source * kBands + static_cast<int>(chance * kBands),
            std::log(chance / (1 - chance))};
  }

  std::array<Correction, 2> drafters_;
  std::array<Correction, kSources * kBands> bands_;
};

}  // namespace ssdc
