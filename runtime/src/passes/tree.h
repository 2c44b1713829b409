// The tokens that one round puts before the target.
#pragma once

#include <algorithm>
#include <vector>

#include "ssdc/ssdc.h"

namespace ssdc {

// What speaks for a drafted token. A policy judges a node by this alone, never by the token.
struct Evidence {
  int rank = -1;              // among the draft's candidates; -1 if it did not offer the token
  float confidence = 0;       // the draft's
  int match = 0;              // the length of the earlier text that prompt lookup matched
  bool contradicted = false;  // lookup offered it, and the draft then offered other tokens
  bool futile = false;        // a trial that repeats an earlier sibling, and so must fail
  bool forced = false;        // the mask allows no other token, so it must succeed
};

// A drafted token that only the device knows so far is negative: ~place, for its place in the
// buffer PROPOSE_LOG.
//
// Node 0 is the root: the newest token, which is already certain. Plain decoding is the root
// alone, and a chain is a tree with no siblings. A node comes after its parent.
class Tree {
 public:
  struct Node {
    Token token;
    int parent;  // -1 at the root
    int depth;
    bool drawn;  // sampled from the draft; otherwise judged as a point mass
    Evidence evidence;
    std::vector<int> children;  // in the order that they are tried
    bool expanded = false;      // whether the draft has been asked for its children
  };

  explicit Tree(Token root) : nodes_{{root, -1, 0, false, {}, {}}} {}

  int add(int parent, Token token, bool drawn, Evidence evidence = {}) {
    nodes_[parent].children.push_back(size());
    nodes_.push_back({token, parent, nodes_[parent].depth + 1, drawn, evidence, {}});
    return size() - 1;
  }

  int size() const { return static_cast<int>(nodes_.size()); }
  const Node& operator[](int node) const { return nodes_[node]; }
  Evidence& evidence(int node) { return nodes_[node].evidence; }
  Token& token(int node) { return nodes_[node].token; }
  void mark_expanded(int node) { nodes_[node].expanded = true; }

  // The first child of `parent` that has the token, or 0.
  int find(int parent, Token token) const {
    for (const int child : nodes_[parent].children)
      if (nodes_[child].token == token) return child;
    return 0;
  }

  // The child that must follow `parent`, or 0.
  int forced_child(int parent) const {
    for (const int child : nodes_[parent].children)
      if (nodes_[child].evidence.forced) return child;
    return 0;
  }

  bool are_forced(const std::vector<int>& parents) const {
    return std::all_of(parents.begin(), parents.end(),
                       [&](int node) { return forced_child(node); });
  }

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

  // A tree whose node i is nodes[i]. They begin with the root, and each follows its parent.
  Tree subtree(const std::vector<int>& nodes) const {
    Tree tree(nodes_[0].token);
    std::vector<int> renumbered(nodes_.size());
    for (std::size_t index = 1; index < nodes.size(); ++index) {
      const Node& node = nodes_[nodes[index]];
      renumbered[nodes[index]] =
          tree.add(renumbered[node.parent], node.token, node.drawn, node.evidence);
    }
    return tree;
  }

 private:
  std::vector<Node> nodes_;
};

}  // namespace ssdc
