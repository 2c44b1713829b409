// The tokens that one round puts before the target.
#pragma once

#include <algorithm>
#include <vector>

#include "ssdc/ssdc.h"

namespace ssdc {

// Node 0 is the root: the newest token, which is already certain. Plain decoding is the root
// alone, and a chain is a tree with no siblings. A node comes after its parent.
class Tree {
 public:
  struct Node {
    Token token;
    int parent;  // -1 at the root
    int depth;
    bool drawn;                 // sampled from the draft; otherwise judged as a point mass
    std::vector<int> children;  // in the order that they are tried
  };

  explicit Tree(Token root) : nodes_{{root, -1, 0, false, {}}} {}

  int add(int parent, Token token, bool drawn) {
    nodes_[parent].children.push_back(size());
    nodes_.push_back({token, parent, nodes_[parent].depth + 1, drawn, {}});
    return size() - 1;
  }

  int size() const { return static_cast<int>(nodes_.size()); }
  const Node& operator[](int node) const { return nodes_[node]; }

  // The nodes from the root down to `node`, both included.
  std::vector<int> path(int node) const {
    std::vector<int> nodes;
    for (; node >= 0; node = nodes_[node].parent) nodes.push_back(node);
    std::reverse(nodes.begin(), nodes.end());
    return nodes;
  }

  std::vector<int> all() const {
    std::vector<int> nodes(nodes_.size());
    for (int node = 0; node < size(); ++node) nodes[node] = node;
    return nodes;
  }

 private:
  std::vector<Node> nodes_;
};

}  // namespace ssdc
