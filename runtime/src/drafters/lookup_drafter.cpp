#include "drafters/lookup_drafter.h"

namespace ssdc {
namespace {

// A longer one is hardly more telling, and this bounds the search.
constexpr int kLongestMatch = 48;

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

void Repeat::offer(Tree& tree, int count) const {
  for (int index = 0, node = 0; match_ > 0 && index < count; ++index) {
    // A match near the end is a cycle, which goes round again.
    const Token token = tokens_[next_ + index % (tokens_.size() - next_)];
    node = tree.add(node, token, false, {-1, 0, match_ + index});
  }
}

void LookupDrafter::grow(const Drafts& drafts, int) {
  for (Draft* draft : drafts)
    if (const Repeat repeat(draft->request.tokens); repeat.match() > 0)
      repeat.offer(draft->tree, draft->policy->lookups(repeat.match(), draft->depth));
}

}  // namespace ssdc
