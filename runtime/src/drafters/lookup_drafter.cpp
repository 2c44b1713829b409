#include "drafters/lookup_drafter.h"

namespace ssdc {
namespace {

constexpr int kLongestMatch =
    48;  // a longer one is hardly more telling, and this bounds the search

}  // namespace

bool LookupDrafter::grow(const Request& request, Tree& tree, int depth, Policy& policy) {
  const std::vector<Token>& tokens = request.tokens;
  const int size = request.size();
  int match = 0, next = 0;  // the longest match, the latest of equals, and the index after it
  for (int end = size - 1; end > match && match < kLongestMatch; --end) {
    int length = 0;
    while (length < std::min(end, kLongestMatch) &&
           tokens[end - 1 - length] == tokens[size - 1 - length])
      ++length;
    if (length > match) match = length, next = end;
  }
  if (match == 0) return true;

  const int count = policy.lookups(match, depth);
  for (int index = 0, node = 0; index < count; ++index) {
    // A match near the end is a cycle, which goes round again.
    const Token token = tokens[next + index % (size - next)];
    node = tree.add(node, token, false, {-1, 0, match + index});
  }
  return true;
}

}  // namespace ssdc
