// The bookkeeping of one model's cache in one slot.
#pragma once

#include <map>

#include "passes/request.h"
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
  // How many of the leading `tokens` it holds, and could go on from.
  int shared_with(const std::vector<Token>& tokens) const {
    const auto end = std::mismatch(held_.begin(), held_.end(), tokens.begin(), tokens.end()).first;
    return reusable(static_cast<int>(end - held_.begin()));
  }

  // Whether all in it was computed since it was last zeroed, and for this request.
  bool is_clean() const { return clean_; }

  // When a request takes the slot.
  void begin(bool reuse) {
    clean_ = false;
    scratch_.clear();
    if (!reuse) shorten(0);
  }

  // Drops the scratch, and whatever is not among the request's tokens before its newest.
  void rewind(const Request& request) {
    shorten(reusable(std::min(shared_with(request.tokens), request.size() - 1)));
    scratch_.clear();
  }

  void drop_scratch() { scratch_.clear(); }
  // For a model that keeps nothing of its own: holds a request's leading tokens, with no pass.
  void assume(const Request& request, int count) {
    held_.assign(request.tokens.begin(), request.tokens.begin() + count);
  }

  // A pass over the request's next tokens, up to `count`, with logits for the last.
  Pass text(const Request& request, int count) const {
    Pass pass{slot_, held(), {}, {count - held() - 1}, count - held(), count == request.size()};
    for (int row = held(); row < count; ++row)
      pass.entries.push_back({request.tokens[row], row, row, {row}, row - 1});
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
  Pass text_and_nodes(const Request& request, const Tree& tree, const std::vector<int>& nodes) {
    Pass pass = text(request, request.size());
    append(pass, request.size(), tree, {nodes.begin() + 1, nodes.end()});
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
  bool clean_ = true;
};

}  // namespace ssdc
