#include "kernels/product.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <numeric>
#include <vector>

#include "kernels/scratch.h"
#include "kernels/thread_pool.h"

namespace ssdc::kernels {
namespace {

constexpr std::size_t kPrefetchBytes = 8192;

bool has_nibbles(Storage storage) {
  return storage == Storage::int4 || storage == Storage::int4_blocks;
}

// The rows that chose one expert.
struct Group {
  int expert = 0;
  const int* rows = nullptr;  // with none, they are all the rows, in order
  int rows_of_a_token = 1;
  std::size_t before = 0;  // rows of the groups before it
  std::size_t total = 0;   // and of all, which share their working memory
};

class Multiplication {
 public:
  Multiplication(const Path& path, const Matrix& matrix, int tokens, const Group& group)
      : path_(path),
        matrix_(matrix),
        product_(path.products[static_cast<int>(matrix.storage)]),
        group_(group),
        tokens_(tokens),
        tiles_((tokens + product_.most_tokens - 1) / product_.most_tokens),
        inputs_(padded_inputs(matrix.inputs)),
        block_(matrix.block ? matrix.block : inputs_),
        blocks_(inputs_ / block_),
        token_bytes_(inputs_ * (matrix.storage == Storage::fp32 ? sizeof(float) : 1)),
        panel_bytes_(token_bytes_ * kPanel / (has_nibbles(matrix.storage) ? 2 : 1)) {
    thread_local Scratch<std::byte> activations;
    thread_local Scratch<Rounding> roundings;
    activations_ = activations(group.total * token_bytes_) + group.before * token_bytes_;
    roundings_ = roundings(group.total * blocks_) + group.before * blocks_;
  }

  int tiles() const { return tiles_; }
  int panels() const { return (matrix_.outputs + kPanel - 1) / kPanel; }
  double nanoseconds() const { return static_cast<double>(panels() * panel_bytes_) * tiles_ / 30; }

  void prepare(int tile, const float* x) const {
    thread_local Scratch<float> scratch;
    float* row = scratch(inputs_);
    const int first = first_token(tile), count = first_token(tile + 1) - first;
    for (int token = 0; token < count; ++token) {
      const float* values = x + row_of(first + token) / group_.rows_of_a_token * matrix_.inputs;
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
    const std::size_t stored = panel + static_cast<std::size_t>(group_.expert) * panels();
    const std::size_t scales = stored * blocks_ * kPanel, outputs = matrix_.outputs;
    const std::size_t columns = std::min<std::size_t>(kPanel, outputs - panel * kPanel);
    Tile tile{};
    tile.weights = matrix_.weights + stored * panel_bytes_;
    const std::size_t scale_bytes = matrix_.storage == Storage::int4 ? 2 : 4;
    if (matrix_.scales)
      tile.scales = static_cast<const char*>(matrix_.scales) + scales * scale_bytes;
    if (matrix_.zeros) tile.zeros = matrix_.zeros + scales;
    if (matrix_.sums) tile.sums = matrix_.sums + scales;
    tile.inputs = inputs_;
    tile.block = block_;
    tile.pace = (256 + tiles_ - 1) / tiles_;

    float edge[kMostTileTokens * kPanel];  // for a panel that is not full, or rows that lie apart
    const bool is_copied = columns < kPanel || group_.rows;
    for (int index = 0; index < tiles_; ++index) {
      const int first = first_token(index), count = first_token(index + 1) - first;
      float* top = results + panel * kPanel;
      tile.activations = activations_ + first * token_bytes_;
      tile.roundings = roundings_ + first * blocks_;
      tile.results = is_copied ? edge : top + first * outputs;
      tile.stride = is_copied ? kPanel : outputs;
      const bool sweeps_once = tiles_ == 1 && product_.strips == 1;
      tile.ahead = reinterpret_cast<std::uintptr_t>(tile.weights) +
                   (sweeps_once ? kPrefetchBytes : panel_bytes_ + panel_bytes_ * index / tiles_);
      product_.tiles[count - 1](tile);
      for (int token = 0; is_copied && token < count; ++token)
        std::copy_n(edge + token * kPanel, columns, top + row_of(first + token) * outputs);
    }
  }

 private:
  // Tiles are as nearly equal as can be.
  int first_token(int tile) const { return tile * tokens_ / tiles_; }
  std::size_t row_of(int token) const { return group_.rows ? group_.rows[token] : token; }

  const Path& path_;
  const Matrix& matrix_;
  const Product& product_;
  const Group group_;
  const int tokens_, tiles_, inputs_, block_;
  const std::size_t blocks_, token_bytes_, panel_bytes_;
  std::byte* activations_;
  Rounding* roundings_;
};

}  // namespace

void multiply(const Path& path, const Matrix& matrix, const float* x, int tokens, float* results) {
  const Multiplication all(path, matrix, tokens, {0, nullptr, 1, 0, std::size_t(tokens)});
  parallel_for(all.tiles(), 0.2 * tokens * matrix.inputs, [&](int tile) { all.prepare(tile, x); });
  parallel_for(all.panels(), all.nanoseconds(), [&](int panel) { all.multiply(panel, results); });
}

void multiply(const Path& path, const Matrix& matrix, const float* x, const Choices& choices,
              float* results) {
  std::vector<int> rows(choices.rows);
  std::iota(rows.begin(), rows.end(), 0);
  const auto by_expert = [&](int a, int b) { return choices.experts[a] < choices.experts[b]; };
  std::sort(rows.begin(), rows.end(), by_expert);

  std::vector<Multiplication> parts;
  double nanoseconds = 0;
  for (auto first = rows.begin(); first != rows.end();) {
    const auto last = std::upper_bound(first, rows.end(), *first, by_expert);
    const Group group{choices.experts[*first], &*first, choices.rows_of_a_token,
                      static_cast<std::size_t>(first - rows.begin()), rows.size()};
    parts.emplace_back(path, matrix, static_cast<int>(last - first), group);
    nanoseconds += parts.back().nanoseconds();
    first = last;
  }
  const int count = static_cast<int>(parts.size()), panels = matrix.outputs / kPanel;
  parallel_for(count, 0.2 * choices.rows * matrix.inputs, [&](int part) {
    for (int tile = 0; tile < parts[part].tiles(); ++tile) parts[part].prepare(tile, x);
  });
  parallel_for(count * panels, nanoseconds,
               [&](int index) { parts[index / panels].multiply(index % panels, results); });
}

}  // namespace ssdc::kernels
