// Every path against the portable one, with no ONNX Runtime, so that it can run under an emulator.
// tests/kernels holds the portable path to each operator's definition.
#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <mutex>
#include <random>
#include <stdexcept>
#include <string>

#include "kernels/attention.h"
#include "kernels/product.h"
#include "kernels/sampling.h"
#include "kernels/thread_pool.h"

using namespace ssdc::kernels;

namespace {

using Values = std::vector<float>;

#ifdef __FP_FAST_FMAF
constexpr float kFusedTolerance = 0;
#else
constexpr float kFusedTolerance = 1e-4f;  // the portable path rounds each product by itself
#endif

struct Chance {
  std::mt19937 engine;

  int from(int least, int most) { return std::uniform_int_distribution(least, most)(engine); }

  Values normal(std::size_t count) {
    Values values(count);
    for (float& value : values) value = std::normal_distribution<float>()(engine);
    return values;
  }

  std::vector<std::int8_t> bytes(std::size_t count, int least, int most) {
    std::vector<std::int8_t> values(count);
    for (std::int8_t& value : values) value = static_cast<std::int8_t>(from(least, most));
    return values;
  }
};

bool same_bits(const Values& a, const Values& b) {
  return a.size() == b.size() && std::memcmp(a.data(), b.data(), sizeof(float) * a.size()) == 0;
}

// Each path, with threads, must give what the portable one gives alone.
template <class Compute>
void check_paths(const Compute& compute, float tolerance = 0) {
  static ThreadPool pool(3);
  const Values expected = compute(*usable_paths().back());
  const std::lock_guard turn(pool);
  for (const Path* path : usable_paths()) {
    CAPTURE(std::string(path->name));
    const Values found = compute(*path);
    const auto is_near = [&](float a, float b) { return std::abs(a - b) < tolerance; };
    const bool agrees = tolerance > 0
                            ? std::equal(found.begin(), found.end(), expected.begin(), is_near)
                            : same_bits(found, expected);
    CHECK(agrees);
  }
}

}  // namespace

TEST_CASE("the path that was chosen") {
  MESSAGE("path: ", std::string(chosen_path().name));
  CHECK(&chosen_path() == usable_paths().front());
}

TEST_CASE("products agree, and a token's does not depend on the others") {
  for (unsigned seed = 0; seed < 64; ++seed) {
    CAPTURE(seed);
    Chance chance{std::mt19937(seed)};
    Matrix matrix{static_cast<Storage>(seed % kStorages), chance.from(1, 130), 0, nullptr};
    const bool is_float = matrix.storage == Storage::fp32,
               by_rows = matrix.storage == Storage::int8;
    const bool is_int4 = matrix.storage == Storage::int4;
    matrix.block = is_float || by_rows ? 0 : is_int4 ? kInt4Block : 16 << chance.from(0, 1);
    matrix.turn = by_rows || is_int4 ? 1 << chance.from(0, 7) : 1;
    matrix.inputs = std::max({matrix.turn, matrix.block, 3}) * chance.from(1, 9);
    if (matrix.inputs % matrix.turn) matrix.inputs *= matrix.turn;
    const std::size_t outputs = (matrix.outputs + kPanel - 1) / kPanel * kPanel;
    const std::size_t inputs = padded_inputs(matrix.inputs), count = outputs * inputs;

    const Values floats = chance.normal(count), scales = chance.normal(count / 16);
    const auto levels = by_rows ? chance.bytes(count, -64, 64) : chance.bytes(count, -128, 127);
    const auto zeros = chance.bytes(count / 16, -8, 7);
    std::vector<std::int32_t> sums(outputs);
    for (std::size_t index = 0; index < count; ++index)
      sums[index / (inputs * kPanel) * kPanel + index / 4 % kPanel] += levels[index];
    matrix.weights = is_float ? reinterpret_cast<const std::byte*>(floats.data())
                              : reinterpret_cast<const std::byte*>(levels.data());
    std::vector<std::uint16_t> halves(scales.size());
    for (std::uint16_t& half : halves)
      half = static_cast<std::uint16_t>(chance.from(0x3E00, 0x4000));
    matrix.scales = is_int4 ? static_cast<const void*>(halves.data()) : scales.data();
    if (by_rows) matrix.sums = sums.data();
    if (matrix.block && !is_int4 && seed % 3) matrix.zeros = zeros.data();

    const int tokens = chance.from(1, 31);
    const Values x = chance.normal(tokens * matrix.inputs);
    const auto compute = [&](const Path& path) {
      Values together(tokens * matrix.outputs), apart(together.size());
      multiply(path, matrix, x.data(), tokens, together.data());
      for (int token = 0; token < tokens; ++token)
        multiply(path, matrix, &x[token * matrix.inputs], 1, &apart[token * matrix.outputs]);
      CHECK(same_bits(together, apart));
      return together;
    };
    check_paths(compute, is_float ? kFusedTolerance : 0);
  }
}

TEST_CASE("attention agrees") {
  for (unsigned seed = 0; seed < 24; ++seed) {
    CAPTURE(seed);
    Chance chance{std::mt19937(seed)};
    constexpr int kCapacity = 120, kPath = 3;
    const int key_heads = chance.from(1, 3), heads = key_heads * chance.from(1, 4);
    const int pairs = chance.from(1, 40), size = 2 * pairs + chance.from(0, 1);
    const int tokens = chance.from(1, 20), held = chance.from(0, kCapacity - tokens);
    const Values table = chance.normal(kCapacity * pairs);
    const Values cache = chance.normal(key_heads * kCapacity * size);
    const int width = (heads + 2 * key_heads) * size;
    const Values qkv = chance.normal(tokens * width);
    const AttentionLayer layer{heads,
                               key_heads,
                               size,
                               kCapacity,
                               table.data(),
                               table.data(),
                               pairs,
                               0,
                               seed % 2 ? kCapacity : 19};
    check_paths(
        [&](const Path& path) {
          Values keys = cache, values = cache, results(tokens * heads * size);
          std::vector<std::array<int, kPath>> paths(tokens);  // a binary tree's, as far as they go
          AttendingSlot slot{keys.data(), values.data(), kPath, {}};
          for (int token = 0; token < tokens; ++token) {
            paths[token] = {held + token, held + token / 2, held + token / 4};
            slot.tokens.push_back({&qkv[token * width], &results[token * heads * size],
                                   held + std::min(token, 2), held + token, held,
                                   paths[token].data()});
          }
          attend(path, layer, {slot});
          results.insert(results.end(), keys.begin(), keys.end());
          return results;
        },
        kFusedTolerance);
  }
}

TEST_CASE("attention over an int8 cache agrees, and a NaN in it reaches the result") {
  for (const int size : {2, 6, 16, 24, 64, 80, 128}) {
    CAPTURE(size);
    Chance chance{std::mt19937(size)};
    constexpr int kTokens = 53, kHeads = 3;
    const Values table(kTokens * size / 2, 0.7f);
    Values qkv = chance.normal(kTokens * (kHeads + 2) * size);
    AttentionLayer layer{kHeads,       1,        size, kTokens, table.data(),
                         table.data(), size / 2, 0,    kTokens};
    layer.turn = size & -size;
    const auto compute = [&](const Path& path) {
      std::vector<std::int8_t> keys(kTokens * size), values(keys.size());
      std::vector<std::uint16_t> key_steps(kTokens), value_steps(kTokens);
      Values results(kTokens * kHeads * size);
      std::vector<int> rows(kTokens);
      AttendingSlot slot{nullptr, nullptr, 1, {}};
      slot.int8_keys = {keys.data(), key_steps.data()};
      slot.int8_values = {values.data(), value_steps.data()};
      for (int row = 0; row < kTokens; ++row) {
        rows[row] = row;
        slot.tokens.push_back({&qkv[row * (kHeads + 2) * size], &results[row * kHeads * size], row,
                               row, row, &rows[row]});
      }
      attend(path, layer, {slot});
      return results;
    };
    check_paths(compute, kFusedTolerance);
    qkv[kHeads * size] = std::nanf("");
    for (const Path* path : usable_paths()) CHECK(std::isnan(compute(*path).back()));
  }
}

TEST_CASE("the loops along a row agree") {
  for (const int size : {1, 3, 15, 16, 17, 63, 1001}) {
    CAPTURE(size);
    Chance chance{std::mt19937(size)};
    const Values x = chance.normal(size), y = chance.normal(size);
    const std::vector<std::int32_t> counts(size, 3), key{2147483647, 5, 1 << 30, 77};
    check_paths([&](const Path& path) {
      Values out(5 * size);
      path.rms_norm(x.data(), y.data(), size, 1e-5f, &out[0]);
      path.gate(Activation::silu, x.data(), y.data(), size, &out[size]);
      path.gate(Activation::gelu, x.data(), y.data(), size, &out[2 * size]);
      path.perturb(x.data(), size, key.data(), 1, &out[3 * size]);
      process_logits(path, x.data(), size, {0.7f, 1, 50, 0.9f, -5, 1.2f, 0.1f, 0.2f},
                     {counts.data(), nullptr, 0}, &out[4 * size]);
      return out;
    });
  }
}

TEST_CASE("a pool runs each task once, and passes an error on") {
  ThreadPool pool(4);
  const std::lock_guard turn(pool);
  for (int count = 0; count < 200; ++count) {
    std::vector<int> runs(count);
    parallel_for(count, 1e9, [&](int index) { ++runs[index]; });
    REQUIRE(runs == std::vector<int>(count, 1));
  }
  const auto fail = [](int index) {
    if (index == 40) throw std::runtime_error("a task failed");
  };
  CHECK_THROWS_WITH(parallel_for(50, 1e9, fail), "a task failed");
}
