// What SSD remembers of a request. It outlasts a slot, so losing one changes no seed's text.
#pragma once

#include "ssd/fallback.h"
#include "ssd/fan_out.h"

namespace ssdc {

// What has been learnt of the models.
struct Knowledge {
  Forecast forecast;
  FallbackCosts costs;
};

struct SsdMemory {
  explicit SsdMemory(const Manifest& manifest) : own{{}, FallbackCosts(manifest)} {}

  Knowledge own;            // in place of the shared one, if the request must repeat
  std::vector<int> shares;  // of the guesses, by depth, as the chain being drafted is damped for
  int settled_size = 0;     // the request's, after the last round whose outcome was guessed at
  bool hit = false;         // whether a guess was right
};

}  // namespace ssdc
