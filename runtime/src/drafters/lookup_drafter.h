// Prompt lookup: where the text's ending has occurred before, offer what followed it then.
#pragma once

#include "drafters/drafter.h"

namespace ssdc {

// It must be the first drafter of a round. Its tokens make one chain of point masses.
class LookupDrafter : public Drafter {
 public:
  bool grow(const Request& request, Tree& tree, int depth, Policy& policy) override;
};

}  // namespace ssdc
