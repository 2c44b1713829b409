// Tokens times a matrix, whose weights are read once however many tokens there are.
#pragma once

#include "kernels/path.h"

namespace ssdc::kernels {

// The arrays are as in `Tile`, with one part after another for each panel.
struct Matrix {
  Storage storage;
  int outputs;  // the panels are padded past them
  int inputs;   // and each panel to a multiple of 16
  const std::byte* weights;
  const void* scales = nullptr;
  const std::int8_t* zeros = nullptr;
  const std::int32_t* sums = nullptr;
  int block = 0;                 // 16 or 32, if it has blocks
  int turn = 1;                  // the size of the Hadamard matrix that activations are turned by
  const float* gains = nullptr;  // for each input, before the turn
};

constexpr int padded_inputs(int inputs) { return (inputs + 15) / 16 * 16; }

// [tokens, inputs] to [tokens, outputs].
void multiply(const Path& path, const Matrix& matrix, const float* x, int tokens, float* results);

// The expert of each row of a product with a bank: matrices of whole panels, one after another.
struct Choices {
  const std::int32_t* experts;
  int rows;
  int rows_of_a_token;  // that share one row of activations
};

// To [choices.rows, outputs], where `matrix` is the bank's first. Each chosen expert is read once.
void multiply(const Path& path, const Matrix& matrix, const float* x, const Choices& choices,
              float* results);

}  // namespace ssdc::kernels
