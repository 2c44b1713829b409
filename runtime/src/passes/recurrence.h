// The states of recurrent layers, which no rejected token ever touches.
#pragma once

#include <numeric>

#include "passes/memory.h"

namespace ssdc {

// A layer's state sums up the first `cache.floor` tokens. Each later token, settled or drafted, has
// a row in a small table, which says what it would add to the state. A pass first folds the rows of
// the settled tokens into the state, and then starts the table again with its own tokens.
class Recurrence final : public Memory {
 public:
  Recurrence(Executor& executor, const RecurrentSpec& spec, std::string scope, Cache& cache)
      : executor_(executor),
        spec_(spec),
        scope_(std::move(scope)),
        states_(in_scope(spec.states, scope_)),
        tables_(in_scope(spec.tables, scope_)),
        cache_(cache) {}

  void before(const Pass& pass, int span) override {
    if (pass.start == 0) {
      for (const std::string& name : states_) executor_.zero(name);
      cache_.floor = 0;
    } else if (pass.start < cache_.floor) {
      restore();
    }
    places_.resize(pass.start - cache_.floor);
    // A draft may yet go back to before its tree's root, so a tree's later passes fold nothing.
    const std::vector<int> folded = pass.goes_on ? std::vector<int>() : std::exchange(places_, {});
    if (!pass.goes_on) cache_.floor = pass.start, used_ = 0;
    has_folded_ = !folded.empty();
    write_inputs(folded, pass, span);
  }

  void sit_out(int span) override { write_inputs({}, {}, span); }

  void after(const Pass& pass) override {
    const int count = static_cast<int>(pass.entries.size());
    if (has_folded_)
      for (const std::string& name : states_) executor_.append(name, 1, 0, 1);
    for (const std::string& name : tables_) executor_.append(name, spec_.rows, used_, count);
    for (int index = 0; index < count; ++index) places_.push_back(used_++);
  }

  void end_prompt() override {
    // A repeated prompt computes only its last token, so what it saved before reaches further back.
    if (cache_.saved_from < cache_.saved_to && cache_.held() - cache_.saved_to <= 1) return;
    cache_.saved_from = cache_.saved_to = 0;  // in case a copy fails
    for (const std::string& name : states_) executor_.copy_start(names::SAVED.format(name), name);
    for (const std::string& name : tables_)
      executor_.copy_start(names::SAVED.format(name), name, used_, spec_.rows);
    cache_.saved_from = cache_.floor, cache_.saved_to = cache_.held();
  }

  void keep(const std::vector<int>& rows) override {
    int held = cache_.held();
    for (const int row : rows) places_.at(held++ - cache_.floor) = places_.at(row - cache_.floor);
  }

  bool has_room(int count, int) const override { return used_ + count <= spec_.rows; }

  void zero() override {
    for (const std::string& name : tables_) executor_.zero(name);
  }

  void copy(const Memory& lender) override {
    const auto& other = static_cast<const Recurrence&>(lender);
    for (const auto* buffers : {&states_, &tables_})
      for (const std::string& own : *buffers)
        for (const std::string& name : {own, names::SAVED.format(own)})
          executor_.copy_start(name, twin_in(other.scope_, name));
    places_ = other.places_, used_ = other.used_;
    cache_.floor = other.cache_.floor;
    cache_.saved_from = other.cache_.saved_from, cache_.saved_to = other.cache_.saved_to;
  }

 private:
  void restore() {
    cache_.floor = cache_.saved_from;
    places_.resize(used_ = cache_.saved_to - cache_.saved_from);
    std::iota(places_.begin(), places_.end(), 0);
    for (const std::string& name : states_) executor_.copy_start(name, names::SAVED.format(name));
    for (const std::string& name : tables_)
      if (used_ > 0) executor_.copy_start(name, names::SAVED.format(name), used_, spec_.rows);
  }

  // The convolution reads the latest tokens. One in the table is ~place, and the others count
  // through the state's tail and then the pass's own.
  std::vector<int> tail() const {
    std::vector<int> tokens(spec_.history);
    std::iota(tokens.begin(), tokens.end(), 0);
    return tokens;
  }

  void write_inputs(const std::vector<int>& folded, const Pass& pass, int span) {
    std::vector<int> is_folded(spec_.rows), latest = tail();
    for (const int place : folded) is_folded.at(place) = 1, latest.push_back(~place);
    executor_.write(names::FOLDED.format(scope_), is_folded);
    executor_.write(names::TAIL.format(scope_),
                    std::vector(latest.end() - spec_.history, latest.end()));

    // Padding sees nothing, not even itself.
    std::vector<int> ancestors(span * span), older(span * spec_.rows), history;
    for (int index = 0; index < static_cast<int>(pass.entries.size()); ++index) {
      const Pass::Entry& entry = pass.entries[index];
      latest = tail();
      const auto see = [&](int row) {
        if (row >= pass.start) {
          ancestors[index * span + row - pass.start] = 1;
          latest.push_back(spec_.history + row - pass.start);
        } else {
          older[index * spec_.rows + places_.at(row - cache_.floor)] = 1;
          latest.push_back(~places_[row - cache_.floor]);
        }
      };
      for (int row = cache_.floor; row < entry.prefix; ++row) see(row);
      std::for_each(entry.path.rbegin(), entry.path.rend() - 1, see);
      ancestors[index * span + index] = 1;
      history.insert(history.end(), latest.end() - spec_.history, latest.end());
    }
    history.resize(span * spec_.history);
    executor_.write(names::ANCESTORS.format(scope_), ancestors);
    executor_.write(names::HISTORY.format(scope_), history);
    // A target scores a tree in one pass, so its graph may do without this.
    if (pass.goes_on || executor_.has_buffer(names::OLDER.format(scope_)))
      executor_.write(names::OLDER.format(scope_), older);
  }

  Executor& executor_;
  const RecurrentSpec spec_;
  const std::string scope_;
  const std::vector<std::string> states_, tables_;
  Cache& cache_;
  std::vector<int> places_;  // in the table, of each cache row from the floor on
  int used_ = 0;             // rows of the table
  bool has_folded_ = false;  // in the present pass
};

}  // namespace ssdc
