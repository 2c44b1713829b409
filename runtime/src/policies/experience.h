// What the adaptive policy knows of a device and a pair of models.
#pragma once

#include <deque>

#include "policies/acceptance.h"
#include "policies/costs.h"
#include "request.h"

namespace ssdc {

// Tokens a second, over recent rounds.
class Rate {
 public:
  explicit Rate(double memory) : memory_(memory) {}

  void add(double tokens, double seconds) {
    tokens_ = tokens_ * memory_ + tokens;
    seconds_ = seconds_ * memory_ + seconds;
  }

  double operator()() const { return seconds_ > 0 ? tokens_ / seconds_ : 0; }

 private:
  double memory_;  // the weight that the past keeps at each round
  double tokens_ = 0;
  double seconds_ = 0;
};

struct Rates {
  Rate long_run{0.97};
  Rate short_run{0.7};
};

// What differs between greedy decoding and each rule of sampling.
struct TrackRecord {
  Acceptance acceptance;
  // The confidences of the draft's latest proposals, as a sample of what its next will be.
  std::deque<std::vector<float>> proposals = {{0.95f}, {0.8f, 0.1f}, {0.5f, 0.2f}, {0.3f, 0.2f}};
  std::map<int, Rates> rates;  // of one request, by the size of its batch
  double seconds_since_drafting = 0;
};

struct Experience {
  // From timings on this device.
  static Experience measure(const Manifest& manifest, Timeable& target, Timeable* draft);
  // From the manifest alone, for requests in which nothing may vary between runs.
  static Experience assume(const Manifest& manifest, const Timeable& target, const Timeable* draft);

  TrackRecord& record_for(const Request& request) {
    return records[request.options.temperature == 0 ? Rule::greedy : request.rule()];
  }

  Costs target;
  std::optional<Costs> draft;
  std::optional<Kind> drafter;  // Medusa heads score all levels in one pass
  int widest_draft;             // the most nodes of one request in a pass of the draft
  bool timed;
  std::map<Rule, TrackRecord> records;
};

}  // namespace ssdc
