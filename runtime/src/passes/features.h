// The target's features, kept for a drafter that reads them. They never leave their device.
#pragma once

#include "passes/decoder.h"

namespace ssdc {

// A slot has a row for each cache row: the features that the token there leaves for the next. As
// far as the target's cache is held, they are the target's own, so they are reused along with it.
// Past that they are a drafter's guesses. One row of zeros comes before the first token.
class FeatureTable {
 public:
  explicit FeatureTable(const ModelSpec& head) : rows_(head.capacity), size_(head.features) {}

  // The index of what the token in a cache row leaves. `row` may be -1.
  int after(int slot, int row) const { return slot * rows_ + row + 1; }

  // That of the features from which the target chose a request's newest token.
  int before_root(int slot, const Request& request) const {
    return after(slot, request.size() - 2);
  }

  // Fills it for `count` cache rows from `row` on, with the rows of `buffer` from `first` on.
  void store(Executor& executor, int slot, int row, const std::string& buffer, int first,
             int count) const {
    executor.copy_rows({names::DRAFT_FEATURES, after(slot, row), size_}, {buffer, first, size_},
                       count);
  }

  // The other way, to the start of `buffer`.
  void load(Executor& executor, int slot, int row, const std::string& buffer, int count) const {
    executor.copy_rows({buffer, 0, size_}, {names::DRAFT_FEATURES, after(slot, row), size_}, count);
  }

 private:
  int rows_;
  int size_;
};

// A target that keeps the features of the tokens that it holds.
class FeatureDecoder final : public Decoder {
 public:
  FeatureDecoder(Executor& executor, const Manifest& manifest)
      : Decoder(executor, manifest, names::TARGET, manifest.target),
        table_(*manifest.draft),
        staged_(manifest.chunk),
        first_nodes_(manifest.slots) {}

 private:
  void after_pass(const Pass& pass, int first_token) override {
    first_nodes_[pass.slot] = first_token;
    if (pass.settled > 0)
      table_.store(executor_, pass.slot, pass.start, names::TARGET_FEATURES, first_token,
                   static_cast<int>(pass.entries.size()));
  }

  void before_keeping(int slot, const std::vector<int>& rows) override {
    const int held = cache(slot).held(), count = static_cast<int>(rows.size());
    for (int from = 0, to = 1; from < count; from = to++) {
      while (to < count && rows[to] == rows[to - 1] + 1) ++to;
      table_.store(executor_, slot, held + from, names::TARGET_FEATURES,
                   first_nodes_[slot] + rows[from] - held, to - from);
    }
  }

  // A backend copies only between two buffers.
  void after_borrowing(int slot, int lender, int first, int end) override {
    for (int row = first; row < end; row += staged_) {
      const int count = std::min(staged_, end - row);
      table_.load(executor_, lender, row, names::TARGET_FEATURES, count);
      table_.store(executor_, slot, row, names::TARGET_FEATURES, 0, count);
    }
  }

  const FeatureTable table_;
  const int staged_;              // rows that TARGET_FEATURES has room for
  std::vector<int> first_nodes_;  // by slot: where its tree began in the latest pass
};

}  // namespace ssdc
