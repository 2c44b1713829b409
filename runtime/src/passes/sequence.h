// The tokens that one model reads for a request.
#pragma once

#include <string>
#include <vector>

#include "ssdc/ssdc.h"

namespace ssdc {

struct Sequence {
  int size() const { return static_cast<int>(tokens.size()); }

  std::vector<Token> tokens;  // the prompt, then the output
  int prompt_size;
  std::string salt;  // it reuses only what was computed under the same
};

}  // namespace ssdc
