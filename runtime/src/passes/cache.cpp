#include "passes/cache.h"

namespace ssdc {

int Cache::shared_with(const std::vector<Token>& tokens) const {
  const auto end = std::mismatch(held_.begin(), held_.end(), tokens.begin(), tokens.end()).first;
  return static_cast<int>(end - held_.begin());
}

void Cache::begin(bool reuse) {
  clean_ = false;
  scratch_.clear();
  if (!reuse) held_.clear();
}

void Cache::rewind(const Request& request) {
  held_.resize(std::min(shared_with(request.tokens), request.size() - 1));
  scratch_.clear();
}

Pass Cache::text(const Request& request, int count) const {
  Pass pass{slot_, held(), {}, {count - held() - 1}, count - held(), count == request.size()};
  for (int row = held(); row < count; ++row)
    pass.entries.push_back({request.tokens[row], row, row, {row}, row - 1});
  return pass;
}

Pass Cache::nodes(const Tree& tree, const std::vector<int>& nodes) {
  Pass pass{slot_, end(), {}, {}, 0, true};
  append(pass, held(), tree, nodes);
  return pass;
}

Pass Cache::text_and_nodes(const Request& request, const Tree& tree,
                           const std::vector<int>& nodes) {
  Pass pass = text(request, request.size());
  append(pass, request.size(), tree, {nodes.begin() + 1, nodes.end()});
  return pass;
}

void Cache::append(Pass& pass, int settled, const Tree& tree, const std::vector<int>& nodes) {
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

}  // namespace ssdc
