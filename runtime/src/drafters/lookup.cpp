#include "drafters/lookup.h"

namespace ssdc {
namespace {

// A longer one is hardly more telling, and this bounds the search.
constexpr int kLongestMatch = 48;
constexpr int kLeastDraftedMatch = 2;

}  // namespace

Repeat::Repeat(const std::vector<Token>& tokens) : tokens_(tokens) {
  const int size = static_cast<int>(tokens.size());
  for (int end = size - 1; end > match_ && match_ < kLongestMatch; --end) {
    int length = 0;
    while (length < std::min(end, kLongestMatch) &&
           tokens[end - 1 - length] == tokens[size - 1 - length])
      ++length;
    if (length > match_) match_ = length, next_ = end;
  }
}

void Repeat::offer(Tree& tree, int count, int node) const {
  for (int index = 0; match_ > 0 && index < count; ++index) {
    // A match near the end is a cycle, which goes round again.
    const Token token = tokens_[next_ + index % (tokens_.size() - next_)];
    node = tree.add(node, token, false, {-1, 0, match_ + index});
  }
}

void look_up_below(const Request& request, Tree& tree, int leaf, int depth) {
  if (!tree[leaf].children.empty() || tree[leaf].evidence.match > 0) return;
  std::vector<Token> tokens = request.tokens;
  for (const int node : tree.path(leaf))
    if (node > 0) tokens.push_back(tree[node].token);
  if (const Repeat repeat(tokens); repeat.match() >= kLeastDraftedMatch)
    repeat.offer(tree, depth - tree[leaf].depth, leaf);
}

void LookupDrafter::grow(const Drafts& drafts, int) {
  for (Draft* draft : drafts)
    if (const Repeat repeat(draft->request.tokens); repeat.match() > 0)
      repeat.offer(draft->tree, draft->policy.lookups(repeat.match(), draft->depth));
}

}  // namespace ssdc
