// The bookkeeping of one model's cache in one slot.
#pragma once

#include <map>

#include "passes/sequence.h"
#include "passes/tree.h"

namespace ssdc {

// One slot's part of a pass.
struct Pass {
  // A token sees the first `prefix` cache rows, and those of `path`.
  struct Entry {
    Token token;
    int position;
    int prefix;
    std::vector<int> path;  // its own row, then its ancestors' as far as the prefix
    int follows = -1;       // the row of the token before it
  };

  int slot;
  int start;  // the cache row of the first entry; the others follow it
  std::vector<Entry> entries;
  std::vector<int> wanted;  // the entries that get logits
  int settled = 0;          // how many of the leading entries are settled tokens, and not a tree's
  bool in_tree = false;     // whether the wanted ones are nodes, as the newest token is
  int first_row = 0;        // of its logits among all slots', once it has run
  bool goes_on = false;     // whether an earlier pass computed its tree's root
};

// The cache is [held tokens | scratch]. A held token's row is its position. Tree nodes go to the
// scratch rows in the order computed, and the accepted ones are then moved down. To undo a token is
// to shorten a list. The list is right even when a backend throws part-way.
class Cache {
 public:
  explicit Cache(int slot) : slot_(slot) {}

  int held() const { return static_cast<int>(held_.size()); }
  int end() const { return held() + static_cast<int>(scratch_.size()); }
  bool has(int node) const { return scratch_.count(node); }
  int row_of(int node) const { return scratch_.at(node); }
  // How many of a text's leading tokens it holds, and could go on from, up to `most`.
  int shared_with(const Sequence& text, int most) const {
    if (text.salt != salt_) return 0;
    const auto& tokens = text.tokens;
    const auto end = std::mismatch(held_.begin(), held_.end(), tokens.begin(), tokens.end()).first;
    return reusable(std::min(most, static_cast<int>(end - held_.begin())));
  }

  // Whether all in it was computed since it was last zeroed, and for this request.
  bool is_clean() const { return clean_; }

  // When a request takes the slot. With `reuse`, it may go on from what this or another slot holds.
  void begin(bool reuse) {
    clean_ = false;
    borrows_ = reuse;
    scratch_.clear();
    if (!reuse) shorten(0);
  }

  // A check must exercise this slot's own graphs, so it takes nothing from the others.
  void begin_check() { begin(/*reuse=*/true), borrows_ = false; }

  // Drops the scratch, and whatever is not among the text's tokens before its newest.
  void rewind(const Sequence& text) {
    shorten(shared_with(text, text.size() - 1));
    salt_ = text.salt;
    scratch_.clear();
  }

  void drop_scratch() { scratch_.clear(); }
  // For a model that keeps nothing of its own: holds a request's leading tokens, with no pass.
  void assume(const Sequence& all, int count) {
    held_.assign(all.tokens.begin(), all.tokens.begin() + count);
  }

  // A pass over the request's next tokens, up to `count`, with logits for the last.
  Pass text(const Sequence& all, int count) const {
    Pass pass{slot_, held(), {}, {count - held() - 1}, count - held(), count == all.size()};
    for (int row = held(); row < count; ++row)
      pass.entries.push_back({all.tokens[row], row, row, {row}, row - 1});
    return pass;
  }

  // A pass over nodes whose parents are computed or held, with logits for each.
  Pass nodes(const Tree& tree, const std::vector<int>& nodes) {
    Pass pass{slot_, end(), {}, {}, 0, true};
    pass.goes_on = nodes.front() != 0;
    append(pass, held(), tree, nodes);
    return pass;
  }

  // Both in one: the rest of the request's tokens, which end with the root, and the other `nodes`.
  Pass text_and_nodes(const Sequence& all, const Tree& tree, const std::vector<int>& nodes) {
    Pass pass = text(all, all.size());
    append(pass, all.size(), tree, {nodes.begin() + 1, nodes.end()});
    return pass;
  }

  // A model that forgets earlier rows can go back only to `floor` tokens or more, or to a number in
  // the range that it has saved, or to none.
  int floor = 0;
  int saved_from = 0, saved_to = 0;

 private:
  friend class Decoder;

  int reusable(int count) const {
    if (count >= floor) return count;
    return std::min(count, saved_to) >= saved_from ? std::min(count, saved_to) : 0;
  }

  void shorten(int count) {
    held_.resize(count);
    saved_to = std::min(saved_to, count);
  }

  // Adds nodes to a pass, after which `settled` tokens are held.
  void append(Pass& pass, int settled, const Tree& tree, const std::vector<int>& nodes) {
    int next = pass.start + static_cast<int>(pass.entries.size());
    for (const int node : nodes) scratch_[node] = next++;
    const int root_position = scratch_.count(0) ? settled : settled - 1;

    for (const int node : nodes) {
      Pass::Entry entry{
          tree[node].token, root_position + tree[node].depth, settled, {scratch_[node]}};
      entry.follows = scratch_.count(tree[node].parent) ? scratch_[tree[node].parent] : settled - 1;
      for (int above = tree[node].parent; scratch_.count(above); above = tree[above].parent) {
        const int row = scratch_.at(above);
        if (row == root_position + tree[above].depth) {  // in place, and so are all its ancestors
          entry.prefix = row + 1;
          break;
        }
        entry.path.push_back(row);
      }
      pass.wanted.push_back(static_cast<int>(pass.entries.size()));
      pass.entries.push_back(std::move(entry));
    }
  }

  int slot_;
  std::vector<Token> held_;
  std::map<int, int> scratch_;  // the cache row of each tree node there
  std::string salt_;
  bool clean_ = true;
  bool borrows_ = false;
};

}  // namespace ssdc
