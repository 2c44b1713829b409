// One model's passes. The tokens of all slots go through its weights together.
#pragma once

#include "passes/near_caches.h"
#include "passes/recurrence.h"
#include "passes/request.h"
#include "passes/timing.h"

namespace ssdc {

class Decoder : public Timeable {
 public:
  Decoder(Executor& executor, const Manifest& manifest, std::string role, const ModelSpec& spec)
      : executor_(executor),
        role_(std::move(role)),
        spec_(spec),
        chunk_(manifest.chunk),
        depth_(manifest.tree.depth) {
    for (const StepSpec& step : manifest.steps)
      if (step.name == role_ && step.sizes.rows == step.sizes.width)
        widest_span_ = std::max(widest_span_, step.sizes.span);
    for (int slot = 0; slot < manifest.slots; ++slot) caches_.emplace_back(slot);
    for (int slot = 0; slot < manifest.slots; ++slot) {
      const std::string scope = slot ? names::LATER_SLOT.format(role_, slot) : role_;
      buffers_.push_back({scope, in_scope(spec_.caches, scope)});
      memories_.push_back(make_memory(scope, caches_[slot]));
    }
  }

  const std::string& role() const { return role_; }
  int slots() const { return static_cast<int>(caches_.size()); }
  Cache& cache(int slot) { return caches_[slot]; }
  const Cache& cache(int slot) const { return caches_[slot]; }

  // One pass, with a part for each of some slots.
  void run(std::vector<Pass>& passes) try {
    Sizes needed;
    std::vector<int> tokens, wanted;
    std::vector<std::pair<int, int>> logged;  // a place among the tokens, and one in the log
    for (Pass& pass : passes) {
      pass.first_row = static_cast<int>(wanted.size());
      for (const int entry : pass.wanted) wanted.push_back(static_cast<int>(tokens.size()) + entry);
      // Only a draft can meet an id that it lacks, and a stand-in costs it nothing but accuracy.
      for (const Pass::Entry& entry : pass.entries) {
        if (entry.token < 0) logged.emplace_back(tokens.size(), ~entry.token);
        tokens.push_back(entry.token >= 0 && entry.token < spec_.inputs ? entry.token : 0);
      }
      needed.span = std::max(needed.span, static_cast<int>(pass.entries.size()));
      needed.window = std::max(needed.window, pass.start);
    }
    needed.width = static_cast<int>(tokens.size());
    needed.rows = static_cast<int>(wanted.size());
    const auto& step = executor_.find(role_, needed);
    for (const Pass& pass : passes) memories_[pass.slot]->before(pass, step.sizes.span);

    // Padding repeats the last token, so it is finite whenever the real tokens are.
    // It also covers what the last pass copied in, or a GPU's one upload would have to go around.
    tokens.resize(std::max(step.sizes.width, copied_), tokens.back());
    copied_ = logged.empty() ? 0 : logged.back().first + 1;
    wanted.resize(step.sizes.rows, wanted.back());
    const std::string input = names::TOKENS.format(role_);
    executor_.write(input, tokens);
    executor_.write(names::WANTED.format(role_), wanted);
    for (const Pass& pass : passes) write_attention(pass, step.sizes.span);
    if (slots() > 1) write_packing(passes, step.sizes);
    before_pass(passes, step.sizes);
    for (const auto& [to, from] : logged)
      executor_.copy_rows({input, to, 1}, {names::PROPOSE_LOG, from, 1});
    executor_.run(step);

    int first_token = 0;
    for (const Pass& pass : passes) {
      after_pass(pass, first_token);
      first_token += static_cast<int>(pass.entries.size());
      for (const auto& name : buffers_[pass.slot].caches)
        executor_.append(name, spec_.capacity, pass.start, static_cast<int>(pass.entries.size()));
      memories_[pass.slot]->after(pass);
      for (int index = 0; index < pass.settled; ++index)
        caches_[pass.slot].held_.push_back(pass.entries[index].token);
    }
  } catch (...) {
    // What is changed in place may be half changed.
    if (spec_.near || spec_.recurrent)
      for (const Pass& pass : passes) caches_[pass.slot].begin(/*reuse=*/false);
    throw;
  }

  // Puts a part's logits at the start of `<role>.logits`, where the next step reads them.
  void select_logits(const Pass& pass) {
    if (slots() == 1) return;
    executor_.copy_rows({names::LOGITS.format(role_), 0, spec_.vocabulary},
                        {names::PACKED.format(role_), pass.first_row, spec_.vocabulary},
                        static_cast<int>(pass.wanted.size()));
  }

  // Scores a tree under the held tokens. Only checks need its logits on the host.
  std::vector<float> logits(int slot, const Tree& tree) {
    std::map<int, std::vector<int>> stages;
    for (const int node : tree.all())
      stages[waits_for_parents() ? tree[node].depth : 0].push_back(node);
    const std::size_t size = spec_.vocabulary;
    std::vector<float> logits(tree.size() * size);
    for (const auto& [stage, nodes] : stages) {
      std::vector<Pass> passes{caches_[slot].nodes(tree, nodes)};
      run(passes);
      select_logits(passes.front());
      const auto rows = executor_.read<float>(names::LOGITS.format(role_), nodes.size() * size);
      for (std::size_t row = 0; row < nodes.size(); ++row)
        std::copy_n(rows.begin() + row * size, size, logits.begin() + nodes[row] * size);
    }
    // If the next call goes on from the last node, it need not compute that path again.
    keep(slot, tree, tree.path(tree.size() - 1));
    return logits;
  }

  // Copies the longest prefix of the text that another slot holds, if it is longer than its own.
  // That happens before each chunk, so prompts that arrive together also compute a prefix once.
  void borrow(int slot, const Sequence& text, int most) {
    Cache& own = caches_[slot];
    const int first = own.held();
    int lender = slot, end = first;
    for (int other = 0; own.borrows_ && other < slots(); ++other)
      if (const int shared = caches_[other].shared_with(text, most); other != slot && shared > end)
        lender = other, end = shared;
    if (lender == slot) return;

    own.shorten(0);  // in case a copy fails
    for (const std::string& name : buffers_[slot].caches)
      executor_.copy_cache(name, twin_in(buffers_[lender].scope, name), spec_.capacity, first,
                           end - first);
    after_borrowing(slot, lender, first, end);
    memories_[slot]->copy(*memories_[lender]);
    own.held_ = caches_[lender].held_;
    own.shorten(end);
  }

  // Computes and holds a chunk of the text's tokens before `count`, from as far on as any slot
  // holds them. Returns that pass.
  Pass read_chunk(int slot, const Sequence& text, int count) {
    borrow(slot, text, count - 1);
    const Cache& cache = caches_[slot];
    int tokens = std::min(count - cache.held(), chunk_);
    // Where most of a large chunk would be padding, a few narrow passes are cheaper.
    if (tokens > widest_span_ && tokens <= 4 * widest_span_ &&
        executor_.find(role_, {tokens, 1, 0, tokens}).sizes.width >= std::max(256, 2 * tokens))
      tokens = widest_span_;
    // A later request can go on from anywhere in a prompt's last chunk, so that is not too short.
    if (const int left = count - cache.held() - tokens;
        spec_.recurrent && left > 0 && left < chunk_ / 4)
      tokens = std::max(1, tokens + left - chunk_ / 4);
    std::vector<Pass> passes{cache.text(text, cache.held() + tokens)};
    run(passes);
    if (cache.held() == text.prompt_size) memories_[slot]->end_prompt();
    return passes.front();
  }

  // As many chunks as that takes.
  void extend(int slot, const Sequence& text, int count) {
    while (caches_[slot].held() < count) read_chunk(slot, text, count);
  }

  // Computes and holds them in one pass, with logits for each, so they must be as few as a tree's.
  Pass score_text(int slot, const Sequence& text, int count) {
    std::vector<Pass> passes{caches_[slot].text(text, count)};
    passes[0].wanted.resize(passes[0].entries.size());
    std::iota(passes[0].wanted.begin(), passes[0].wanted.end(), 0);
    run(passes);
    return passes.front();
  }

  // Drops whatever is not among the text's tokens before its newest.
  virtual void rewind(int slot, const Sequence& text) { caches_[slot].rewind(text); }

  // For checks: holds all but the newest of its tokens, whatever the slot held before.
  void read_prompt(int slot, const Sequence& text) {
    caches_[slot].begin_check();
    rewind(slot, text);
    extend(slot, text, text.size() - 1);
  }

  // Holds the nodes of an accepted path, as far as they were computed.
  virtual void keep(int slot, const Tree& tree, const std::vector<int>& path) {
    Cache& cache = caches_[slot];
    std::vector<Token> kept;
    std::vector<int> rows;
    std::vector<int> sources;  // the rows from the first that is out of place
    for (const int node : path) {
      if (!cache.scratch_.count(node)) continue;  // a root that is held already, or a leaf
      const int row = cache.scratch_.at(node);
      if (!sources.empty() || row != cache.held() + static_cast<int>(kept.size()))
        sources.push_back(row);
      rows.push_back(row);
      kept.push_back(tree[node].token);
    }
    cache.scratch_.clear();
    before_keeping(slot, rows);
    if (!sources.empty()) {
      const auto& [scope, caches] = buffers_[slot];
      const int destination = cache.held() + static_cast<int>(kept.size() - sources.size());
      sources.resize(depth_, sources.back());
      executor_.write(names::SOURCES.format(scope), sources);
      executor_.write(names::DESTINATION.format(scope), std::vector{destination});
      executor_.run(executor_.find(names::COMPACT.format(scope)));
      for (const auto& name : caches) executor_.append(name, spec_.capacity, destination, depth_);
      memories_[slot]->after_compacting(destination, depth_);
    }
    memories_[slot]->keep(rows);
    cache.held_.insert(cache.held_.end(), kept.begin(), kept.end());
  }

  // Zeroes a cache. A mask does not stop NaN, so this follows any result that is not finite.
  void clear(int slot) {
    caches_[slot].begin(/*reuse=*/false);
    for (const std::string& name : buffers_[slot].caches) executor_.zero(name);
    memories_[slot]->zero();
    caches_[slot].clean_ = true;
  }

  // Whether so many more nodes fit a slot, with any pass's padding, even as an idle slot's.
  bool has_room(int slot, int count) const {
    const int padding = std::max(chunk_, widest_span_);
    return caches_[slot].end() + count + padding <= spec_.capacity &&
           memories_[slot]->has_room(count, padding);
  }

  // The most tokens that each of several slots can have in one pass.
  int widest_span() const { return widest_span_; }
  // Whether a node needs its parent's result, and so cannot share its pass.
  virtual bool waits_for_parents() const { return false; }

  int width_for(int nodes) const override {
    return executor_.find(role_, {nodes, nodes, 0, (nodes + slots() - 1) / slots()}).sizes.width;
  }

  void run_for_timing(int nodes) override {
    std::vector<Pass> passes;
    for (int slot = 0; slot < slots(); ++slot) {
      caches_[slot].begin(/*reuse=*/false);
      if (const std::size_t count = (nodes + slot) / slots())
        passes.push_back({slot, 0, {count, {0, 0, 0, {0}}}, std::vector<int>(count)});
    }
    // The tokens differ, as a tree's do. Equal ones would choose the same experts.
    for (Pass& pass : passes)
      for (Pass::Entry& entry : pass.entries)
        entry.token = timed_token_ = (timed_token_ + kTimedStride) % spec_.vocabulary;
    run(passes);
    executor_.read<float>((slots() > 1 ? names::PACKED : names::LOGITS).format(role_), 1);
  }

 protected:
  // For a decoder whose graphs have further inputs and outputs. `first_token` is the place of a
  // part's first entry in the whole pass, and `rows` are the scratch rows about to be held.
  virtual void before_pass(const std::vector<Pass>&, const Sizes&) {}
  virtual void after_pass(const Pass&, int /*first_token*/) {}
  virtual void before_keeping(int /*slot*/, const std::vector<int>& /*rows*/) {}
  virtual void after_borrowing(int /*slot*/, int /*lender*/, int /*first*/, int /*end*/) {}
  virtual int position_of(const Pass&, const Pass::Entry& entry) const { return entry.position; }

  Executor& executor_;

 private:
  struct SlotBuffers {
    std::string scope;
    std::vector<std::string> caches;
  };

  std::unique_ptr<Memory> make_memory(const std::string& scope, Cache& cache) {
    if (spec_.recurrent)
      return std::make_unique<Recurrence>(executor_, *spec_.recurrent, scope, cache);
    if (spec_.near)
      return std::make_unique<NearCaches>(executor_, *spec_.near, scope, cache, depth_);
    return std::make_unique<Memory>();
  }

  void write_attention(const Pass& pass, int span) {
    // TensorRT would drop the rows past the end without a word.
    if (pass.start + span > spec_.capacity)
      throw BundleError("the " + role_ + "'s cache is too short for the manifest's steps");
    std::vector<int> positions, prefixes, paths;
    for (int index = 0; index < span; ++index) {
      const Pass::Entry& entry =
          pass.entries[std::min<std::size_t>(index, pass.entries.size() - 1)];
      positions.push_back(position_of(pass, entry));
      prefixes.push_back(entry.prefix);
      paths.insert(paths.end(), entry.path.begin(), entry.path.end());
      paths.resize(positions.size() * (depth_ + 1), entry.path.back());
    }
    const std::string& scope = buffers_[pass.slot].scope;
    executor_.write(names::POSITIONS.format(scope), positions);
    executor_.write(names::PREFIX.format(scope), prefixes);
    executor_.write(names::PATHS.format(scope), paths);
    executor_.write(names::START.format(scope), std::vector{pass.start});
  }

  // Every slot attends over `span` tokens. `members` picks them from the pass, and `places` says
  // where each of the pass's tokens then is among all of those.
  void write_packing(const std::vector<Pass>& passes, const Sizes& sizes) {
    std::vector<int> members(static_cast<std::size_t>(slots()) * sizes.span), places;
    std::vector<bool> busy(slots());
    for (const Pass& pass : passes) {
      const int first = static_cast<int>(places.size()),
                count = static_cast<int>(pass.entries.size());
      for (int index = 0; index < sizes.span; ++index) {
        members[pass.slot * sizes.span + index] = first + std::min(index, count - 1);
        if (index < count) places.push_back(pass.slot * sizes.span + index);
      }
      busy[pass.slot] = true;
    }
    places.resize(sizes.width, places.back());
    executor_.write(names::MEMBERS.format(role_), members);
    executor_.write(names::PLACES.format(role_), places);

    // An idle slot attends too. Where that writes to its cache, it is past the rows in use.
    for (int slot = 0; slot < slots(); ++slot) {
      if (busy[slot]) continue;
      const std::vector<std::string>& caches = buffers_[slot].caches;
      const bool writes = caches.empty() || !executor_.is_appended(caches.front());
      write_attention({slot, writes ? caches_[slot].end() : 0, {{0, 0, 0, {0}}}, {}}, sizes.span);
      memories_[slot]->sit_out(sizes.span);
    }
  }

  const std::string role_;
  const ModelSpec spec_;
  const int chunk_;
  const int depth_;
  static constexpr int kTimedStride = 7919;  // a prime
  Token timed_token_ = 0;
  int widest_span_ = 1;
  int copied_ = 0;  // how many leading tokens the last pass may have taken from the log
  std::vector<Cache> caches_;
  std::vector<SlotBuffers> buffers_;
  std::vector<std::unique_ptr<Memory>> memories_;
};

}  // namespace ssdc
