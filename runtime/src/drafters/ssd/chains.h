// SSD with chains, as in the paper. docs/ssd.md explains it.
#pragma once

#include "drafters/draft_model.h"
#include "drafters/ssd/fallback.h"
#include "drafters/ssd/fan_out.h"

namespace ssdc {

class SsdChains : public Drafter {
 public:
  SsdChains(DraftModel& model, const Manifest& manifest);

  bool serves(const Request& request) const override {
    return request.speculation == Speculation::chains;
  }
  void begin(const Request& request, int slot) override;
  bool is_ready(const Request& request, int slot) override;
  void prefill(const Request& request, int slot) override;
  // Gives each request a chain: the one that is ready, on a hit, or else the fallback's.
  void grow(const Drafts& drafts, int batch) override;
  // Guesses how those chains will end, and drafts the next for every guess, until `judged` is set.
  void draft_ahead(const Drafts& drafts, int nodes, const std::atomic<bool>& judged) override;
  void accept(const Draft& draft, const Outcome& outcome) override;

 private:
  // What has been learnt of the models.
  struct Estimates {
    Forecast forecast;
    FallbackCosts costs;
  };

  // Of a request. It outlasts a slot, so losing one changes no seed's text.
  struct Memory {
    Estimates own;            // in place of the shared ones, if the request must repeat
    std::vector<int> shares;  // of the guesses, by depth, as the chain being drafted is damped for
    int settled_size = 0;     // the request's, after the last round whose outcome was guessed at
    bool hit = false;         // whether a guess was right
  };

  // Of a slot.
  struct SpeculationCache {
    Tree tree{0};              // the chain, with the guesses as further children of its nodes
    Candidates predictions;    // for each node of the chain
    std::vector<int> guesses;  // as nodes. Each has a chain of its own under it
    std::vector<int> tips;     // the ends of those chains
    std::optional<int> hit;    // the index of the guess that was right, until its chain is taken
  };

  static Memory& memory_of(const Draft& draft) { return std::any_cast<Memory&>(draft.memory); }
  Estimates& estimates(const Draft& draft);
  int full_length(const Request& request) const;
  // Before a chain is drawn: fixes how Saguaro sampling damps each of its tokens.
  void plan_damping(const Draft& draft);
  static Damping damping(const Draft& draft, int depth);
  // Where the distributions of one level of guesses' chains are kept, under rejection sampling.
  Executor::Rows kept(int slot, int level, int guess) const;

  // False on a miss.
  bool look_up(Draft& draft);
  // Gives a lookup to those that get one. Returns the others.
  Drafts fall_back(const Drafts& missed, int batch);
  // Drafts chains on to their full length. Returns the number of passes.
  int complete(Drafts drafts);
  // These two return the drafts that go on.
  Drafts place_guesses(const Drafts& drafts);
  Drafts extend_guesses(const Drafts& drafts, int level);

  DraftModel& model_;
  const Manifest& manifest_;
  std::vector<SpeculationCache> speculations_;  // by slot
  std::map<Rule, Estimates> shared_;
};

}  // namespace ssdc
