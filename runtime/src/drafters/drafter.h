// A drafter offers the target a tree of tokens. Nothing that it does can change the output.
#pragma once

#include "policies/policy.h"
#include "request.h"

namespace ssdc {

struct SsdMemory;

// One request's tree for the present round.
struct Draft {
  const Request& request;
  int slot;
  int depth;          // the most that is of use
  Policy* policy;     // for a tree
  SsdMemory* memory;  // for SSD's chain
  Stats& stats;
  Tree tree;
};

using Drafts = std::vector<Draft*>;

class Drafter {
 public:
  virtual ~Drafter() = default;

  // When a request takes a slot.
  virtual void begin(const Request&, int /*slot*/) {}
  // Whether it has read the prompt. That comes after the first token, so as not to delay it.
  virtual bool is_ready(const Request&, int /*slot*/) { return true; }
  // Reads one more chunk of it.
  virtual void prefill(const Request&, int /*slot*/) {}
  // Adds nodes under each root. `batch` counts all the requests in the round.
  virtual void grow(const Drafts& drafts, int batch) = 0;
  // Hears how the target judged a tree.
  virtual void accept(const Draft&, const Outcome&) {}
};

}  // namespace ssdc
