// Which outcomes of a chain are worth drafting for, before the target has judged it.
#pragma once

#include "policies/acceptance.h"
#include "sampling/proposer.h"

namespace ssdc {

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
                           int deepest, int budget) const;
  // How many guesses each outcome of a chain of `length` gets, whatever its tokens are.
  std::vector<int> shares(FanOut rule, int length, int budget) const;

  // The tokens that the target is expected to accept of `length` from the draft, or from a lookup.
  double drafted_yield(int length) const;
  double lookup_yield(int match, int length) const;

  void learn(const Tree& chain, const Candidates& predictions, Guess outcome);

 private:
  // A share of recent events, which starts as a guess with the weight of a few.
  struct Share {
    double part;
    double whole = 8;

    void add(bool event) { part = part * 0.995 + event, whole = whole * 0.995 + 1; }
    double operator()() const { return std::clamp(part / whole, 0.01, 0.99); }
  };

  std::vector<Guess> likeliest(const Tree& chain, const Candidates& predictions, int deepest,
                               int budget) const;

  Acceptance acceptance_;
  Share accepted_{5.5};  // of the draft's tokens that were tried
  // How often the added token is not the first guess, and not among the first few.
  Share missed_by_one_{4.5};
  Share missed_by_few_{2};
};

}  // namespace ssdc
