// A policy decides how much to draft. Each session has its own.
#pragma once

#include "passes/tree.h"

namespace ssdc {

// What one pass of a draft can score.
enum class Reach {
  any_nodes,   // nodes of any depths, together with their parents
  one_level,   // nodes whose parents an earlier pass scored
  all_levels,  // every level at once, from the root alone
};

// How a round ended, in terms of the whole drafted tree.
struct Outcome {
  std::vector<int> path;  // the accepted nodes, from the root
  Token token;            // the target's own, after them
  int judged;             // nodes that the target scored, of the whole batch
  double draft_seconds;
  double target_seconds;  // with verification
  bool timed;             // whether to learn from those times, which one request of a batch does
};

// The tree grows a level at a time. A policy is shown evidence but no tokens before it admits a
// node, and under rejection sampling it never takes one back, so it cannot bias the output.
//
// This base asks for nothing and selects all, for requests whose drafter shapes its own trees.
class Policy {
 public:
  virtual ~Policy() = default;

  // `batch` requests share this round's passes, and no node deeper than `depth` is of use.
  virtual void begin_round(int /*batch*/, int /*depth*/) {}
  // How many tokens of a lookup to put under the root. It matched `match` earlier tokens.
  virtual int lookups(int /*match*/, int /*available*/) { return 0; }
  // The nodes for which the draft should propose children in a pass, counting from 0. Each comes
  // after its parent, which may be in an earlier pass. None ends the drafting. Unless the draft's
  // `Reach` is `any_nodes`, it is given only nodes whose depth is `pass`.
  virtual std::vector<int> frontier(const Tree&, int /*pass*/) { return {}; }
  // How many of its leading candidates a node takes.
  virtual int children(const Tree&, int /*node*/, const std::vector<float>& /*confidences*/) {
    return 0;
  }
  // Whether to find out if a mask forces a child under a node, and to give it that child.
  virtual bool takes_forced(const Tree&, int /*node*/) { return false; }
  // Whether it makes no use of tokens or confidences while a tree grows.
  virtual bool is_blind() const { return false; }
  // Whether `select` chooses among any number of nodes, so that none need be asked for.
  virtual bool prunes() const { return false; }
  // The nodes to put before the target: the root first, and each after its parent.
  virtual std::vector<int> select(const Tree& tree) { return tree.all(); }
  virtual void learn(const Tree&, const Outcome&) {}
};

}  // namespace ssdc
