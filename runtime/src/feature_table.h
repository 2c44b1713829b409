// The table `draft.features`, which Medusa and EAGLE-3 heads read. It never leaves its device.
#pragma once

#include "executor.h"

namespace ssdc {

// A slot has a row for each cache row: the features that the token there leaves for the next. As
// far as the target's cache is held, they are the target's own, so they are reused along with it.
// Past that they are EAGLE-3's guesses at them. One row of zeros comes before the first token.
class FeatureTable {
 public:
  explicit FeatureTable(const ModelSpec& head) : rows_(head.capacity), size_(head.features) {}

  // The index of what the token in a cache row leaves. `row` may be -1.
  int after(int slot, int row) const { return slot * rows_ + row + 1; }

  // Fills it for `count` cache rows from `row` on, with the rows of `buffer` from `first` on.
  void store(Executor& executor, int slot, int row, const std::string& buffer, int first,
             int count) const {
    executor.copy_rows({"draft.features", after(slot, row), size_}, {buffer, first, size_}, count);
  }

 private:
  int rows_;
  int size_;
};

}  // namespace ssdc
