// A drafter offers the target a tree of tokens. Nothing that it does can change the output.
#pragma once

#include "policies/policy.h"
#include "request.h"

namespace ssdc {

class Drafter {
 public:
  virtual ~Drafter() = default;

  // Before a request's first round, or its first since another request's.
  virtual void begin(const Request&) {}
  // Reads the prompt, if it has not yet. This comes after the first token, so as not to delay it.
  virtual void prefill(const Request&) {}
  // Adds nodes under the root, down to `depth` at most. False if it broke down and cannot go on.
  virtual bool grow(const Request& request, Tree& tree, int depth, Policy& policy) = 0;
  // Hears which path of that tree the target accepted.
  virtual void accept(const Tree&, const std::vector<int>& /*path*/) {}
};

}  // namespace ssdc
