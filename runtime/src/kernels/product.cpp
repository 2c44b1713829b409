#include "kernels/product.h"

#include <algorithm>
#include <cstring>
#include <functional>

#include "kernels/scratch.h"
#include "kernels/thread_pool.h"

namespace ssdc::kernels {
namespace {

constexpr std::size_t kPrefetchBytes = 8192;

bool has_nibbles(Storage storage) {
  return storage == Storage::int4 || storage == Storage::int4_blocks;
}

class Multiplication {
 public:
  Multiplication(const Path& path, const Matrix& matrix, int tokens)
      : path_(path),
        matrix_(matrix),
        product_(path.products[static_cast<int>(matrix.storage)]),
        tokens_(tokens),
        tiles_((tokens + product_.most_tokens - 1) / product_.most_tokens),
        inputs_(padded_inputs(matrix.inputs)),
        block_(matrix.block ? matrix.block : inputs_),
        blocks_(inputs_ / block_),
        token_bytes_(inputs_ * (matrix.storage == Storage::fp32 ? sizeof(float) : 1)),
        panel_bytes_(token_bytes_ * kPanel / (has_nibbles(matrix.storage) ? 2 : 1)) {
    thread_local Scratch<std::byte> activations;
    thread_local Scratch<Rounding> roundings;
    activations_ = activations(tokens * token_bytes_);
    roundings_ = roundings(tokens * blocks_);
  }

  void run(const float* x, float* results) const {
    parallel_for(tiles_, 0.2 * tokens_ * inputs_, [&](int tile) { prepare(tile, x); });
    const int panels = (matrix_.outputs + kPanel - 1) / kPanel;
    const double nanoseconds = static_cast<double>(panels * panel_bytes_) * tiles_ / 30;
    parallel_for(panels, nanoseconds, [&](int panel) { multiply(panel, results); });
  }

 private:
  // Tiles are as nearly equal as can be.
  int first_token(int tile) const { return tile * tokens_ / tiles_; }

  void prepare(int tile, const float* x) const {
    thread_local Scratch<float> scratch;
    float* row = scratch(inputs_);
    const int first = first_token(tile), count = first_token(tile + 1) - first;
    for (int token = 0; token < count; ++token) {
      const float* values = x + static_cast<std::size_t>(first + token) * matrix_.inputs;
      float* const end = matrix_.gains ? std::transform(values, values + matrix_.inputs,
                                                        matrix_.gains, row, std::multiplies<>())
                                       : std::copy_n(values, matrix_.inputs, row);
      std::fill(end, row + inputs_, 0.0f);
      std::byte* chunks = activations_ + first * token_bytes_ + token * kChunkBytes;
      if (matrix_.storage == Storage::fp32) {
        for (int index = 0; index < inputs_; index += kChunkBytes / sizeof(float))
          std::memcpy(chunks + sizeof(float) * index * count, row + index, kChunkBytes);
      } else {
        path_.turn(row, inputs_, matrix_.turn);
        path_.round(row, inputs_, block_, matrix_.storage, count, chunks,
                    roundings_ + first * blocks_ + token);
      }
    }
  }

  // The first tile reads a panel from memory, and the others find it in the cache. So that memory
  // is not idle meanwhile, each of them prefetches its share of the next panel.
  void multiply(std::size_t panel, float* results) const {
    const std::size_t scales = panel * blocks_ * kPanel, outputs = matrix_.outputs;
    const std::size_t columns = std::min<std::size_t>(kPanel, outputs - panel * kPanel);
    Tile tile{};
    tile.weights = matrix_.weights + panel * panel_bytes_;
    const std::size_t scale_bytes = matrix_.storage == Storage::int4 ? 2 : 4;
    if (matrix_.scales)
      tile.scales = static_cast<const char*>(matrix_.scales) + scales * scale_bytes;
    if (matrix_.zeros) tile.zeros = matrix_.zeros + scales;
    if (matrix_.sums) tile.sums = matrix_.sums + scales;
    tile.inputs = inputs_;
    tile.block = block_;
    tile.pace = (256 + tiles_ - 1) / tiles_;

    float edge[kMostTileTokens * kPanel];  // for a panel that is not full
    for (int index = 0; index < tiles_; ++index) {
      const int first = first_token(index), count = first_token(index + 1) - first;
      float* corner = results + first * outputs + panel * kPanel;
      tile.activations = activations_ + first * token_bytes_;
      tile.roundings = roundings_ + first * blocks_;
      tile.results = columns < kPanel ? edge : corner;
      tile.stride = columns < kPanel ? kPanel : outputs;
      const bool sweeps_once = tiles_ == 1 && product_.strips == 1;
      tile.ahead = reinterpret_cast<std::uintptr_t>(tile.weights) +
                   (sweeps_once ? kPrefetchBytes : panel_bytes_ + panel_bytes_ * index / tiles_);
      product_.tiles[count - 1](tile);
      for (int token = 0; columns < kPanel && token < count; ++token)
        std::copy_n(edge + token * kPanel, columns, corner + token * outputs);
    }
  }

  const Path& path_;
  const Matrix& matrix_;
  const Product& product_;
  const int tokens_, tiles_, inputs_, block_;
  const std::size_t blocks_, token_bytes_, panel_bytes_;
  std::byte* activations_;
  Rounding* roundings_;
};

}  // namespace

void multiply(const Path& path, const Matrix& matrix, const float* x, int tokens, float* results) {
  Multiplication(path, matrix, tokens).run(x, results);
}

}  // namespace ssdc::kernels
