// The further targets of an ensemble. Their probabilities are mixed into the first one's logits,
// so all that follows sees one model.
#pragma once

#include "passes/decoder.h"

namespace ssdc {

// It keeps the logits of its latest cache rows, so a node that it scored as the draft is not scored
// again. They are in a ring for each slot.
class MemberDecoder final : public Decoder {
 public:
  MemberDecoder(Executor& executor, const Manifest& manifest, const std::string& role,
                const ModelSpec& spec)
      : Decoder(executor, manifest, role, spec),
        ring_(spec.ring),
        kept_{names::RING.format(role), 0, spec.vocabulary},
        scored_{(manifest.slots > 1 ? names::PACKED : names::LOGITS).format(role), 0,
                spec.vocabulary},
        picked_(names::PICKED.format(role)) {}

  // Gives the step MIX the logits of these cache rows.
  void pick(int slot, std::vector<int> rows) {
    for (int& row : rows) row = slot * ring_ + row % ring_;
    executor_.write(picked_, rows);
  }

 private:
  void after_pass(const Pass& pass, int) override {
    for (int done = 0, count = static_cast<int>(pass.wanted.size()); done < count;) {
      const int place = (pass.start + pass.wanted.front() + done) % ring_;
      const int run = std::min(count - done, ring_ - place);
      kept_.first = pass.slot * ring_ + place, scored_.first = pass.first_row + done;
      executor_.copy_rows(kept_, scored_, run);
      done += run;
    }
  }

  const int ring_;
  Executor::Rows kept_, scored_;
  const std::string picked_;
};

// With no further targets it does nothing. To time it is to time the first target too.
class Ensemble final : public Timeable {
 public:
  // One slot's tree. Only the `chosen` nodes are scored, of which the root is the first.
  struct Part {
    int slot;
    const Sequence& text;
    const Tree& tree;
    const std::vector<int>& chosen;
  };

  Ensemble(Executor& executor, const Manifest& manifest, Decoder& first)
      : executor_(executor), manifest_(manifest), first_(first) {
    for (const auto& [role, spec] : manifest.members)
      join(*own_.emplace_back(std::make_unique<MemberDecoder>(executor, manifest, role, spec)));
  }

  // Adds a member that another owns, as the drafters do the draft.
  void join(MemberDecoder& decoder) {
    members_.push_back({decoder, std::vector<std::vector<int>>(manifest_.slots)});
  }

  // Calls `action(decoder)` for the first target and for each further one.
  template <class Action>
  void for_all(const Action& action) {
    action(first_);
    for (Member& member : members_) action(member.decoder);
  }

  // The tokens that all of them hold.
  int held(int slot) const {
    int least = first_.cache(slot).held();
    for (const Member& member : members_)
      least = std::min(least, member.decoder.cache(slot).held());
    return least;
  }

  // A member may be able to reuse less than the first target. This computes a chunk of that, and
  // returns how much further all of them now reach.
  int catch_up(int slot, const Sequence& text) {
    const int count = first_.cache(slot).held();
    for (Member& member : members_) member.decoder.borrow(slot, text, count);
    const int before = held(slot);
    for (Member& member : members_)
      if (member.decoder.cache(slot).held() < count) member.decoder.read_chunk(slot, text, count);
    return held(slot) - before;
  }

  // These three each choose rows for `mix`. This one holds `count` tokens, and chooses the last.
  void read(int slot, const Sequence& text, int count) {
    for (auto& [decoder, rows] : members_) {
      decoder.extend(slot, text, count);
      rows[slot] = {count - 1};
    }
  }

  // This one chooses all from `start` on, which must be no more than a tree has.
  void read_all(int slot, const Sequence& text, int start, int count) {
    for (auto& [decoder, rows] : members_) {
      if (decoder.cache(slot).held() > start) decoder.cache(slot).begin(/*reuse=*/false);
      decoder.extend(slot, text, start);
      decoder.score_text(slot, text, count);
      rows[slot].resize(count - start);
      std::iota(rows[slot].begin(), rows[slot].end(), start);
    }
  }

  void score(const std::vector<Part>& parts) {
    for (auto& [decoder, rows] : members_) {
      std::vector<Pass> passes;
      for (const auto& [slot, text, tree, chosen] : parts) {
        Cache& cache = decoder.cache(slot);
        std::vector<int> missing;
        std::copy_if(chosen.begin() + 1, chosen.end(), std::back_inserter(missing),
                     [&](int node) { return !cache.has(node); });
        if (cache.held() < text.size()) {
          decoder.extend(slot, text, text.size() - 1);
          passes.push_back(cache.text_and_nodes(text, tree, chosen));
        } else if (!missing.empty()) {
          passes.push_back(cache.nodes(tree, missing));
        }
        rows[slot].clear();
        for (const int node : chosen)
          rows[slot].push_back(node ? cache.row_of(node) : text.size() - 1);
      }
      if (!passes.empty()) decoder.run(passes);
    }
  }

  // Row i of `target.logits` must be the first target's for the i-th of the chosen rows.
  void mix(int slot) {
    if (members_.empty()) return;
    const std::string logits = names::LOGITS.format(names::TARGET);
    const int size = manifest_.target.vocabulary;
    const int count = static_cast<int>(members_.front().rows[slot].size());
    const int rows_at_once = std::max(1, std::min(count, executor_.most_rows(names::MIX)));
    const auto& step = executor_.find(names::MIX, {0, rows_at_once});
    for (int first = 0; first < count; first += step.sizes.rows) {
      const int taken = std::min(step.sizes.rows, count - first);
      for (auto& [decoder, rows] : members_)
        decoder.pick(slot, {rows[slot].begin() + first, rows[slot].begin() + first + taken});
      executor_.copy_rows({names::UNMIXED, 0, size}, {logits, first, size}, taken);
      executor_.run(step);
      executor_.copy_rows({logits, first, size}, {names::MIXED, 0, size}, taken);
    }
  }

  // `path` is of the tree that `score` was given.
  void keep(int slot, const Tree& tree, const std::vector<int>& path) {
    for (Member& member : members_) member.decoder.keep(slot, tree, path);
  }

  // As `Model::logits`, for any role but the draft.
  std::vector<float> logits(const std::string& role, int slot, const Sequence& text,
                            const Tree& tree) {
    for (const auto& member : own_) {
      if (member->role() != role) continue;
      member->read_prompt(slot, text);
      return member->logits(slot, tree);
    }
    for_all([&](Decoder& decoder) { decoder.read_prompt(slot, text); });
    const std::vector<int> nodes = tree.all(), path = tree.path(nodes.back());
    std::vector<float> first = first_.logits(slot, tree);
    if (members_.empty()) return first;
    score({{slot, text, tree, nodes}});
    mix(slot);
    keep(slot, tree, path);
    return executor_.read<float>(names::LOGITS.format(names::TARGET), first.size());
  }

  int width_for(int nodes) const override { return first_.width_for(nodes); }
  void run_for_timing(int nodes) override {
    for_all([&](Decoder& decoder) { decoder.run_for_timing(nodes); });
  }

 private:
  struct Member {
    MemberDecoder& decoder;
    std::vector<std::vector<int>> rows;  // by slot: the chosen rows of its cache
  };

  Executor& executor_;
  const Manifest& manifest_;
  Decoder& first_;
  std::vector<std::unique_ptr<MemberDecoder>> own_;
  std::vector<Member> members_;
};

}  // namespace ssdc
