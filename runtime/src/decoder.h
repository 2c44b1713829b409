// One model's passes, and the bookkeeping of its cache.
#pragma once

#include "executor.h"
#include "request.h"
#include "tree.h"

namespace ssdc {

// The cache is [held tokens | scratch]. A held token's row is its position. Tree nodes go to the
// scratch rows in the order computed, and `keep` moves the accepted ones down. To undo a token is
// to shorten a list. The list is right even when a backend throws part-way.
class Decoder {
 public:
  Decoder(Executor& executor, const Manifest& manifest, std::string role, const ModelSpec& spec);

  int held() const { return static_cast<int>(held_.size()); }
  // Whether all in the cache was computed since it was last zeroed, and in this request.
  bool is_clean() const { return clean_; }

  // Before a request's first pass, or its first since another request's.
  void begin(const Request& request);

  // Drops the scratch, and whatever is not among the request's first `count` tokens.
  void rewind(const Request& request, int count);
  // Computes the request's tokens up to `count`, by chunks. If there were any, row 0 of the
  // logits is the last one's. Throws Cancelled.
  void extend(const Request& request, int count);
  // Computes nodes whose parents are computed or held. Row i of the logits is nodes[i]'s.
  void score(const Tree& tree, const std::vector<int>& nodes);
  // Holds the nodes of an accepted path, as far as they were computed.
  void keep(const Tree& tree, const std::vector<int>& path);

  // The width that a pass of `nodes` tree nodes is padded to.
  int width_for(int nodes) const;
  // Runs such a pass to its end, only so that it can be timed. The cache is forgotten.
  void rehearse(int nodes);

  // The first rows of the logits. Only checks need them on the host.
  std::vector<float> read_logits(int rows);

  // Zeroes the cache. A mask does not stop NaN, so this follows any result that is not finite.
  void clear();

 private:
  // A token in a pass. It sees the first `prefix` cache rows, and those of `path`.
  struct Entry {
    Token token;
    int position;
    int prefix;
    std::vector<int> path;  // its own row, then its ancestors' in the scratch
  };

  void run(const std::vector<Entry>& entries, int start, std::vector<int> wanted);

  Executor& executor_;
  const std::string role_;
  const ModelSpec spec_;
  const int chunk_;
  const int depth_;
  std::vector<Token> held_;
  std::map<int, int> scratch_;  // the cache row of each tree node there
  bool clean_ = true;
};

}  // namespace ssdc
