// How a draft with another tokenizer spells the target's tokens. docs/bundle.md gives the format.
#pragma once

#include <filesystem>
#include <fstream>
#include <vector>

#include "ssdc/ssdc.h"

namespace ssdc {

struct Pieces {
  // `vocabulary` is the target's, and `inputs` counts the ids that the draft's graph takes.
  Pieces(const std::filesystem::path& path, int vocabulary, int inputs) {
    std::ifstream file(path, std::ios::binary);
    const auto next = [&](int most) {
      std::int32_t value = -1;
      if (!file.read(reinterpret_cast<char*>(&value), sizeof(value)) || value < 0 || value > most)
        throw BundleError(path.string() + " is damaged; copy or build the bundle again");
      return value;
    };
    for (int left = next(1); left > 0; --left) opening.push_back(next(inputs - 1));
    for (int token = 0; token < vocabulary; ++token) {
      for (int left = next(kMostLeading); left > 0; --left) leading.push_back(next(inputs - 1));
      starts.push_back(leading.size());
    }
  }

  static constexpr int kMostLeading = 63;

  std::vector<Token> opening;          // before any text
  std::vector<Token> leading;          // all but the last piece of each token
  std::vector<std::size_t> starts{0};  // in `leading`, by token, and then its end
};

}  // namespace ssdc
