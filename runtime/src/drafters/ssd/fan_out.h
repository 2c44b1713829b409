// Which outcomes of a chain are worth drafting for, before the target has judged it.
#pragma once

#include <cmath>
#include <numeric>

#include "policies/acceptance.h"
#include "sampling/proposer.h"

namespace ssdc {

inline constexpr int kFew = 6;

// The candidates after `accepted` tokens. The chain's own next token would not have ended it there.
inline std::vector<Candidate> endings(const Tree& chain, const Candidates& predictions,
                                      int accepted) {
  std::vector<Candidate> candidates;
  for (const Candidate& candidate : predictions[accepted])
    if (!chain.find(accepted, candidate.token)) candidates.push_back(candidate);
  return candidates;
}

// Whole numbers in proportion to `weights`, by Sainte-Laguë's method.
inline std::vector<int> apportion(const std::vector<double>& weights, int total) {
  std::vector<int> counts(weights.size());
  const auto claim = [&](std::size_t index) { return weights[index] / (counts[index] + 0.5); };
  for (; total > 0; --total) {
    std::size_t best = 0;
    for (std::size_t index = 1; index < weights.size(); ++index)
      if (claim(index) > claim(best)) best = index;
    counts[best] += 1;
  }
  return counts;
}

// That the target accepts `accepted` tokens of the chain, and then adds `token`.
struct Guess {
  int accepted;
  Token token;
};

// In a chain, node k is the one that follows k drafted tokens. `predictions` has a row for each.
class Forecast {
 public:
  // At most `budget` guesses, none of which accepts more than `deepest` tokens.
  std::vector<Guess> guess(FanOut rule, const Tree& chain, const Candidates& predictions,
                           int deepest, int budget) const {
    if (rule == FanOut::likeliest) return likeliest(chain, predictions, deepest, budget);
    const std::vector<int> counts = shares(rule, chain.size() - 1, budget);
    std::vector<Guess> guesses;
    for (int accepted = 0; accepted <= deepest; ++accepted) {
      const std::vector<Candidate> candidates = endings(chain, predictions, accepted);
      for (int rank = 0; rank < std::min<int>(counts[accepted], candidates.size()); ++rank)
        guesses.push_back({accepted, candidates[rank].token});
    }
    return guesses;
  }

  // How many guesses each outcome of a chain of `length` gets, whatever its tokens are.
  std::vector<int> shares(FanOut rule, int length, int budget) const {
    std::vector<double> weights(length + 1, 1);
    if (rule == FanOut::uniform) return apportion(weights, budget);
    // Kumar, Dao and May's optimum, if the miss rate falls as a power of the number of guesses.
    const double power =
        std::max(0.05, std::log(missed_by_one_() / missed_by_few_()) / std::log(kFew));
    const double exponent = 1 / (1 + power);
    for (int accepted = 0; accepted <= length; ++accepted)
      weights[accepted] = std::pow(accepted_(), accepted * exponent);
    weights[length] *= std::pow(1 - accepted_(), -exponent);
    return apportion(weights, budget);
  }

  // The tokens that the target is expected to accept of `length` from the draft, or from a lookup.
  double drafted_yield(int length) const {
    return accepted_() * (1 - std::pow(accepted_(), length)) / (1 - accepted_());
  }

  double lookup_yield(int match, int length) const {
    double total = 0, reach = 1;
    for (int index = 0; match > 0 && index < length; ++index)
      total += reach *= acceptance_({-1, 0, match + index});
    return total;
  }

  void learn(const Tree& chain, const Candidates& predictions, Guess outcome) {
    acceptance_.age();
    for (int node = 1; node <= std::min(outcome.accepted + 1, chain.size() - 1); ++node) {
      acceptance_.learn(chain[node].evidence, node <= outcome.accepted);
      if (chain[node].evidence.rank == 0) accepted_.add(node <= outcome.accepted);
    }
    if (predictions.empty()) return;
    const std::vector<Candidate> candidates = endings(chain, predictions, outcome.accepted);
    const auto found = std::find_if(candidates.begin(), candidates.end(),
                                    [&](const Candidate& c) { return c.token == outcome.token; });
    const auto rank = found == candidates.end() ? kFew : found - candidates.begin();
    missed_by_one_.add(rank >= 1);
    missed_by_few_.add(rank >= kFew);
  }

 private:
  // A share of recent events, which starts as a guess with the weight of a few.
  struct Share {
    double part;
    double whole = 8;

    void add(bool event) { part = part * 0.995 + event, whole = whole * 0.995 + 1; }
    double operator()() const { return std::clamp(part / whole, 0.01, 0.99); }
  };

  std::vector<Guess> likeliest(const Tree& chain, const Candidates& predictions, int deepest,
                               int budget) const {
    std::vector<std::pair<double, Guess>> ranked;
    double reach = 1;
    for (int accepted = 0; accepted <= deepest; ++accepted) {
      const double goes_on =
          accepted + 1 < chain.size() ? acceptance_(chain[accepted + 1].evidence) : 0;
      double mass = 1;  // that the draft gives to the tokens which end the chain here
      for (const Candidate& candidate : predictions[accepted])
        if (chain.find(accepted, candidate.token)) mass -= candidate.confidence;
      for (const auto& [token, confidence] : endings(chain, predictions, accepted))
        ranked.push_back(
            {reach * (1 - goes_on) * confidence / std::max(mass, 1e-6), {accepted, token}});
      reach *= goes_on;
    }
    std::stable_sort(ranked.begin(), ranked.end(),
                     [](const auto& a, const auto& b) { return a.first > b.first; });
    ranked.resize(std::min<std::size_t>(budget, ranked.size()));
    std::vector<Guess> guesses;
    for (const auto& entry : ranked) guesses.push_back(entry.second);
    return guesses;
  }

  Acceptance acceptance_;
  Share accepted_{5.5};  // of the draft's tokens that were tried
  // How often the added token is not the first guess, and not among the first few.
  Share missed_by_one_{4.5};
  Share missed_by_few_{2};
};

}  // namespace ssdc
