// SSD with chains, as in the paper. docs/ssd.md explains it.
#include "drafters/draft_model.h"
#include "drafters/forced.h"
#include "drafters/lookup.h"
#include "drafters/ssd/fallback.h"
#include "drafters/ssd/fan_out.h"

namespace ssdc {
namespace {

class SsdChains final : public Drafter {
 public:
  SsdChains(DraftModel& model, const Manifest& manifest)
      : model_(model), manifest_(manifest), speculations_(manifest.slots) {
    for (const Rule rule : {Rule::greedy, Rule::coupled, Rule::rejection})
      shared_.emplace(rule, Estimates{{}, FallbackCosts(manifest)});
  }

  bool serves(const Request& request) const override {
    return request.speculation == Speculation::chains;
  }
  void begin(const Request& request, int slot) override {
    model_.begin(request, slot);
    speculations_[slot] = {};
  }

  bool is_ready(const Request& request, int slot) override {
    return model_.holds(request.for_draft(), slot, request.for_draft().size() - 1);
  }

  void prefill(const Request& request, int slot) override {
    model_.decoder->read_chunk(slot, request.for_draft(), request.for_draft().size() - 1);
  }

  // Gives each request a chain: the one that is ready, on a hit, or else the fallback's.
  void grow(const Drafts& drafts, int batch) override {
    Stopwatch watch;
    Drafts hits, misses;
    for (Draft* draft : drafts) {
      draft->depth = std::min(draft->depth, full_length(draft->request));
      if (!draft->memory.has_value()) {
        draft->memory = Memory{{{}, FallbackCosts(manifest_)}, {}};
        plan_damping(*draft);
      }
      (look_up(*draft) ? hits : misses).push_back(draft);
    }
    Drafts unfinished = fall_back(misses, batch);
    unfinished.insert(unfinished.end(), hits.begin(), hits.end());
    const int passes = complete(unfinished);

    const double seconds = watch.lap();
    for (Draft* draft : misses) draft->stats.fallback_seconds += seconds;
    for (auto& entry : shared_) entry.second.costs.observe_draft(passes, seconds);
  }

  // Guesses how those chains will end, and drafts the next for every guess, until `judged` is set.
  void draft_ahead(const Drafts& drafts, int, const std::atomic<bool>& judged) override {
    Stopwatch watch;
    Drafts going = place_guesses(drafts);
    const double placing = watch.lap();
    for (Draft* draft : drafts) draft->stats.guess_seconds += placing;

    double pass_seconds = placing;
    for (int level = 0; !going.empty(); ++level) {
      Drafts wanted;
      for (Draft* draft : going) {
        const Request& request = draft->request;
        const int left = full_length(request) - level;
        // Timing must not decide which pass draws a token of a request that is to repeat.
        const bool stops = request.cancelled || (judged && !request.must_repeat());
        if (stops) draft->stats.guess_seconds += left * pass_seconds;
        if (!stops && left > 0) wanted.push_back(draft);
      }
      going = extend_guesses(wanted, level);
      pass_seconds = watch.lap();
      for (Draft* draft : wanted) draft->stats.guess_seconds += pass_seconds;
    }
  }

  void accept(const Draft& draft, const Outcome& outcome) override {
    const int accepted = outcome.path.back();
    SpeculationCache& speculation = speculations_[draft.slot];
    // The next round computes its whole chain in one pass, so no guess's rows need keeping.
    model_.decoder->keep(draft.slot, draft.tree, outcome.path);
    for (int index = 0; index < static_cast<int>(speculation.guesses.size()); ++index) {
      const Tree::Node& guess = speculation.tree[speculation.guesses[index]];
      if (guess.parent == accepted && guess.token == outcome.token) speculation.hit = index;
    }
    memory_of(draft).settled_size = draft.request.size() + accepted + 1;
    memory_of(draft).hit = speculation.hit.has_value();
    estimates(draft).forecast.learn(draft.tree, speculation.predictions, {accepted, outcome.token});
    for (auto& entry : shared_) entry.second.costs.observe_target(outcome.target_seconds);
  }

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
  Estimates& estimates(const Draft& draft) {
    return draft.request.must_repeat() ? memory_of(draft).own : shared_.at(draft.request.rule());
  }

  int full_length(const Request& request) const {
    return request.options.depth.value_or(manifest_.tree.chain);
  }

  // Before a chain is drawn: fixes how Saguaro sampling damps each of its tokens.
  void plan_damping(const Draft& draft) {
    const Options& options = draft.request.options;
    memory_of(draft).shares =
        estimates(draft).forecast.shares(options.fan_out, full_length(draft.request),
                                         options.guesses.value_or(manifest_.tree.guesses));
  }

  static Damping damping(const Draft& draft, int depth) {
    const int count = memory_of(draft).shares[depth];
    return {count, count > 0 ? draft.request.options.saguaro : 1};
  }

  // Where the distributions of one level of guesses' chains are kept, under rejection sampling.
  Executor::Rows kept(int slot, int level, int guess) const {
    const TreeLimits& limits = manifest_.tree;
    return {names::PROPOSE_KEPT, (slot * limits.chain + level) * limits.guesses + guess,
            manifest_.draft->vocabulary};
  }

  // False on a miss.
  bool look_up(Draft& draft) {
    const Memory& memory = memory_of(draft);
    if (memory.settled_size != draft.request.size()) return false;  // as in a first round
    (memory.hit ? draft.stats.cache_hits : draft.stats.cache_misses) += 1;
    SpeculationCache& speculation = speculations_[draft.slot];
    // The chain is gone if the request lost its slot, or a round threw. It is then drafted again.
    const std::optional<int> hit = std::exchange(speculation.hit, std::nullopt);
    if (!hit) return memory.hit;

    const Tree& tree = speculation.tree;
    int node = speculation.guesses[*hit];
    for (int level = 0; level < draft.depth && !tree[node].children.empty(); ++level) {
      node = tree[node].children.front();
      draft.tree.add(level, tree[node].token, tree[node].drawn, tree[node].evidence);
      if (tree[node].drawn) model_.proposer.send(kept(draft.slot, level, *hit), draft.slot, level);
    }
    return true;
  }

  // Gives a lookup to those that get one. Returns the others.
  Drafts fall_back(const Drafts& missed, int batch) {
    Drafts redrafted;
    for (Draft* draft : missed) {
      const Request& request = draft->request;
      const Repeat repeat(request.tokens);
      bool redraft = request.options.fallback == Fallback::redraft;
      if (request.options.fallback == Fallback::automatic) {
        auto& [forecast, costs] = estimates(*draft);
        const double drafted = forecast.drafted_yield(draft->depth);
        const double gain = drafted - forecast.lookup_yield(repeat.match(), draft->depth);
        // Misses are redrafted together, so they share the wait. Others must not sway a repeatable
        // one.
        const int sharing = request.must_repeat() ? batch : static_cast<int>(missed.size());
        redraft = costs.pays(gain * sharing, draft->depth, batch, 1 + drafted);
      }
      if (redraft && !model_.is_broken(draft->slot)) {
        redrafted.push_back(draft);
      } else {
        repeat.offer(request, draft->tree, draft->depth);
        extend_forced(*draft);
      }
    }
    return redrafted;
  }

  static void extend_forced(Draft& draft) {
    for (int node = 0; node < std::min(draft.tree.size(), draft.depth); ++node)
      add_forced(draft.request, draft.tree, node);
  }

  // Drafts chains on to their full length. Returns the number of passes.
  int complete(Drafts drafts) {
    for (int count = 0;; ++count) {
      Drafts growing;
      std::vector<Pass> passes;
      for (Draft* draft : drafts) {
        extend_forced(*draft);
        if (draft->tree.size() > draft->depth || model_.is_broken(draft->slot)) continue;
        const Sequence& text = draft->request.for_draft();
        const int settled = text.size() - 1;
        model_.decoder->extend(draft->slot, text, settled);  // only after a failure
        Cache& cache = model_.decoder->cache(draft->slot);
        std::vector<int> fresh = draft->tree.all();
        fresh.erase(fresh.begin(), fresh.begin() + (cache.end() - settled));
        Pass& pass = passes.emplace_back(cache.nodes(draft->tree, fresh));
        pass.wanted = {pass.wanted.back()};
        growing.push_back(draft);
      }
      if (growing.empty()) return count;
      model_.decoder->run(passes);

      drafts.clear();
      for (std::size_t index = 0; index < growing.size(); ++index) {
        Draft& draft = *growing[index];
        const int tip = draft.tree.size() - 1;
        const bool drawn = draft.request.rule() == Rule::rejection;
        model_.decoder->select_logits(passes[index]);
        const auto offered =
            model_.proposer.propose(draft.request, draft.tree, {tip}, damping(draft, tip));
        if (offered && !offered->front().empty()) {
          const auto [token, confidence] = offered->front().front();
          draft.tree.add(tip, token, drawn, {0, confidence});
          if (drawn) model_.proposer.send(model_.proposer.distribution(0), draft.slot, tip);
        } else {
          model_.fail(draft);
        }
        drafts.push_back(&draft);
      }
    }
  }

  // These two return the drafts that go on.
  Drafts place_guesses(const Drafts& drafts) {
    Drafts scored, guessing;
    std::vector<Pass> passes;
    for (Draft* draft : drafts) {
      speculations_[draft->slot] = {};
      if (model_.is_broken(draft->slot)) continue;
      Cache& cache = model_.decoder->cache(draft->slot);
      cache.rewind(draft->request.for_draft());
      passes.push_back(cache.nodes(draft->tree, draft->tree.all()));
      scored.push_back(draft);
    }
    if (!passes.empty()) model_.decoder->run(passes);

    for (std::size_t index = 0; index < scored.size(); ++index) {
      Draft& draft = *scored[index];
      const Request& request = draft.request;
      model_.decoder->select_logits(passes[index]);
      auto predictions = model_.proposer.predict(request, draft.tree, draft.tree.all());
      if (!predictions) {
        model_.fail(draft);
        continue;
      }
      SpeculationCache& speculation = speculations_[draft.slot];
      plan_damping(draft);
      speculation.tree = draft.tree;
      speculation.predictions = std::move(*predictions);
      // After a longer run, the limit would leave nothing to draft.
      const int deepest = std::min(draft.tree.size() - 1, request.limit - request.size() - 3);
      for (const auto [accepted, token] : estimates(draft).forecast.guess(
               request.options.fan_out, draft.tree, speculation.predictions, deepest,
               request.options.guesses.value_or(manifest_.tree.guesses)))
        speculation.guesses.push_back(speculation.tree.add(accepted, token, false));
      speculation.tips = speculation.guesses;
      if (!speculation.tips.empty()) guessing.push_back(&draft);
    }
    return guessing;
  }

  Drafts extend_guesses(const Drafts& drafts, int level) {
    std::vector<Pass> passes;
    for (Draft* draft : drafts) {
      const SpeculationCache& speculation = speculations_[draft->slot];
      passes.push_back(
          model_.decoder->cache(draft->slot).nodes(speculation.tree, speculation.tips));
    }
    if (!passes.empty()) model_.decoder->run(passes);

    Drafts going;
    for (std::size_t index = 0; index < drafts.size(); ++index) {
      Draft& draft = *drafts[index];
      Tree& tree = speculations_[draft.slot].tree;
      std::vector<int>& tips = speculations_[draft.slot].tips;
      const bool drawn = draft.request.rule() == Rule::rejection;
      model_.decoder->select_logits(passes[index]);
      const auto offered =
          model_.proposer.propose(draft.request, tree, tips, damping(draft, level), level);
      if (!offered ||
          std::any_of(offered->begin(), offered->end(), [](auto& row) { return row.empty(); })) {
        model_.fail(draft);
        continue;
      }
      for (std::size_t row = 0; row < tips.size(); ++row) {
        const auto [token, confidence] = (*offered)[row].front();
        tips[row] = tree.add(tips[row], token, drawn, {0, confidence});
      }
      if (drawn)
        model_.executor.copy_rows(kept(draft.slot, level, 0), model_.proposer.distribution(0),
                                  static_cast<int>(tips.size()));
      going.push_back(&draft);
    }
    return going;
  }

  DraftModel& model_;
  const Manifest& manifest_;
  std::vector<SpeculationCache> speculations_;  // by slot
  std::map<Rule, Estimates> shared_;
};

}  // namespace

std::unique_ptr<Drafter> make_ssd_chains(DraftModel& model, const Manifest& manifest) {
  return std::make_unique<SsdChains>(model, manifest);
}

}  // namespace ssdc
