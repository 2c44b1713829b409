// What the `propose` graphs give, and a way to leave it on a GPU until a round's trees are whole.
#pragma once

#include <cmath>
#include <cstring>

#include "passes/executor.h"
#include "passes/request.h"

namespace ssdc {

// A candidate with less confidence than this is taken to be outside the draft's support.
inline constexpr float kLeastConfidence = 1e-20f;

struct Candidate {
  Token token;
  float confidence;
};

// For each row, the best first, as far as the draft's support goes.
using Candidates = std::vector<std::vector<Candidate>>;

// The candidates of all levels gather in one buffer, from which the draft's passes take their
// tokens. So the host queues a whole round's drafting, and waits once.
class CandidateLog {
 public:
  CandidateLog(Executor& executor, const Manifest& manifest)
      : executor_(executor), manifest_(manifest) {
    if (const auto found = manifest.buffers.find(names::PROPOSE_LOG);
        found != manifest.buffers.end())
      places_ = static_cast<int>(found->second.size / sizeof(Token) / 2);
  }

  // Masks and penalties need a node's path on the host. Under rejection sampling, a later draw may
  // lie outside the draft's support, and must then stay out of the tree.
  bool serves(const Request& request) const {
    const bool is_chain = request.options.depth || manifest_.tree.nodes == manifest_.tree.depth;
    return places_ > 0 && !request.masks && !request.has_penalties() &&
           (is_chain || request.rule() != Rule::rejection);
  }

  void clear() { used_ = 0, values_.clear(); }

  // Takes the latest `propose`'s results, and returns them as `Tree` describes such tokens.
  Candidates add(int rows, int columns) {
    const int count = rows * columns;
    executor_.copy_rows({names::PROPOSE_LOG, used_, 1}, {names::PROPOSE_TOKENS, 0, 1}, count);
    executor_.copy_rows({names::PROPOSE_LOG, places_ + used_, 1}, {names::PROPOSE_CONFIDENCE, 0, 1},
                        count);
    Candidates result(rows);
    for (int index = 0; index < count; ++index) result[index / columns].push_back({~used_++, 1});
    return result;
  }

  // Gives a tree its real tokens. False if the logits that they came from were not finite.
  bool resolve(Tree& tree) {
    for (int node = 1; node < tree.size(); ++node) {
      Token& token = tree.token(node);
      if (token >= 0) continue;
      if (values_.empty()) values_ = executor_.read<Token>(names::PROPOSE_LOG, places_ + used_);
      float& confidence = tree.evidence(node).confidence;
      std::memcpy(&confidence, &values_[places_ + ~token], sizeof(confidence));
      token = values_[~token];
      if (!std::isfinite(confidence) || token < 0 || token >= manifest_.draft->vocabulary)
        return false;
    }
    return true;
  }

 private:
  Executor& executor_;
  const Manifest& manifest_;
  int places_ = 0, used_ = 0;
  std::vector<Token> values_;
};

}  // namespace ssdc
