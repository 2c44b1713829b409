// Prompt lookup: where the text's ending has occurred before, offer what followed it then.
#pragma once

#include "drafters/drafter.h"

namespace ssdc {

// A longer one is hardly more telling, and this bounds the search.
inline constexpr int kLongestMatch = 48;
inline constexpr int kLeastDraftedMatch = 2;

// The longest earlier occurrence of a text's ending, and the latest of equals.
class Repeat {
 public:
  explicit Repeat(const std::vector<Token>& tokens) : tokens_(tokens) {
    const int size = static_cast<int>(tokens.size());
    for (int end = size - 1; end > match_ && match_ < kLongestMatch; --end) {
      int length = 0;
      while (length < std::min(end, kLongestMatch) &&
             tokens[end - 1 - length] == tokens[size - 1 - length])
        ++length;
      if (length > match_) match_ = length, next_ = end;
    }
  }

  int match() const { return match_; }  // 0 if there is none
  // Puts what followed it under a node, as one chain of point masses, as far as masks allow.
  void offer(const Request& request, Tree& tree, int count, int node = 0) const {
    for (int index = 0; match_ > 0 && index < count; ++index) {
      // A match near the end is a cycle, which goes round again.
      const Token token = tokens_[next_ + index % (tokens_.size() - next_)];
      if (request.masks && !request.masks->after(tree, node).allows(token)) return;
      node = tree.add(node, token, false, {-1, 0, match_ + index});
    }
  }

 private:
  const std::vector<Token>& tokens_;
  int match_ = 0;
  int next_ = 0;  // the index after it
};

// A repeat may begin with drafted tokens. If one ends at `leaf`, this continues it down to `depth`.
inline void look_up_below(const Request& request, Tree& tree, int leaf, int depth) {
  if (!tree[leaf].children.empty() || tree[leaf].evidence.match > 0) return;
  std::vector<Token> tokens = request.tokens;
  for (const int node : tree.path(leaf))
    if (node > 0) tokens.push_back(tree[node].token);
  if (const Repeat repeat(tokens); repeat.match() >= kLeastDraftedMatch)
    repeat.offer(request, tree, depth - tree[leaf].depth, leaf);
}

// It must be the first drafter of a round.
class LookupDrafter : public Drafter {
 public:
  void grow(const Drafts& drafts, int) override {
    for (Draft* draft : drafts)
      if (const Repeat repeat(draft->request.tokens); repeat.match() > 0)
        repeat.offer(draft->request, draft->tree,
                     draft->policy.lookups(repeat.match(), draft->depth));
  }
};

}  // namespace ssdc
