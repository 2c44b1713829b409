// A drafter offers the target a tree of tokens. Nothing that it does can change the output.
#pragma once

#include <any>

#include "passes/executor.h"
#include "passes/request.h"
#include "passes/timing.h"
#include "policies/policy.h"

namespace ssdc {

// One request's tree for the present round.
struct Draft {
  const Request& request;
  int slot;
  int depth;  // the most that is of use
  Policy& policy;
  std::any& memory;  // a drafter's own notes on the request, which outlast its slot
  Stats& stats;
  Tree tree;
};

using Drafts = std::vector<Draft*>;

class Drafter {
 public:
  virtual ~Drafter() = default;

  // Every call below is only for requests that it serves.
  virtual bool serves(const Request& request) const {
    return request.speculation != Speculation::chains;
  }
  // When a request takes a slot.
  virtual void begin(const Request&, int /*slot*/) {}
  // Whether it has read the prompt. That comes after the first token, so as not to delay it.
  virtual bool is_ready(const Request&, int /*slot*/) { return true; }
  // Reads one more chunk of it.
  virtual void prefill(const Request&, int /*slot*/) {}
  // Adds nodes under each root. `batch` counts all the requests in the round.
  virtual void grow(const Drafts& drafts, int batch) = 0;
  // Under SSD: on another thread, while the target scores so many nodes, until the flag is set.
  virtual void draft_ahead(const Drafts&, int /*nodes*/, const std::atomic<bool>& /*judged*/) {}
  // Hears how the target judged a tree.
  virtual void accept(const Draft&, const Outcome&) {}
};

// The drafter that runs a bundle's `draft` graphs. drafters/table.h lists the kinds.
class LearnedDrafter : public Drafter {
 public:
  virtual Timeable& passes() = 0;
  // As `Model::logits`, for `ssdc check`.
  virtual std::vector<float> logits(int slot, const Request& request, const Tree& tree) = 0;
};

using MakeDrafter = std::unique_ptr<LearnedDrafter>(Executor&, const Manifest&);

}  // namespace ssdc
