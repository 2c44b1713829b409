// The products' inner loops. `Isa` gives the instructions:
//
//   kVectors, kTokens, kBlockTokens    a tile's outputs and tokens, as far as the registers go
//   multiply_add(sum, a, b)            in fp32
//   dot(sums, weights, activations)    adds each lane's four products, for `Storage::int8`. Its
//                                      activations are stored with kActivationBias added
//   dot_bytes(...)                     for any int8 weights, to which it adds kByteBias
//   dot_nibbles(...), widen(sums)      for weights from 0 to 15. Until they are widened, the sums
//                                      of up to 32 inputs may be held in narrower parts, if
//                                      kNarrowSums
//
// Loops over tokens must be unrolled whole, or the sums go to memory and the speed is gone.
#pragma once

#include "kernels/paths/vectors.h"

namespace ssdc::kernels {
namespace {

constexpr int kVectorBytes = 4 * kLanes;
constexpr int kNearBytes = 768;
constexpr int kChunkSteps = kChunkBytes / 4;

// A tile takes `kVectors` of a panel's outputs at a time: a strip.
template <class Isa>
constexpr int kStrip = Isa::kVectors * kLanes;

// Spreads the reading of later weights evenly over the arithmetic: from memory to the second cache,
// and then, shortly before they are needed, to the first.
class Prefetcher {
 public:
  explicit Prefetcher(const Tile& tile) : start_(tile.ahead), pace_(tile.pace) {}

  template <int bytes>
  SSDC_INLINE void keep_up(const std::byte* weights) {
    const std::uintptr_t soon = reinterpret_cast<std::uintptr_t>(weights) + kNearBytes;
    const std::uintptr_t address = start_ + (done_ >> 8);
    SSDC_UNROLL
    for (int line = 0; line < bytes; line += 64) {
      __builtin_prefetch(reinterpret_cast<const void*>(address + line), 0, 2);
      __builtin_prefetch(reinterpret_cast<const void*>(soon + line), 0, 3);
    }
    done_ += bytes * pace_;
  }

 private:
  const std::uintptr_t start_, pace_;
  std::uintptr_t done_ = 0;
};

// Adds one step to the sums of a strip: `add(sum, weights, activations)` for each token and vector.
template <int tokens, int vectors, class Vector, class Add>
SSDC_INLINE void add_step(Vector (&sums)[tokens][vectors], const Vector (&weights)[vectors],
                          const std::byte* activations, Add add) {
  SSDC_UNROLL
  for (int token = 0; token < tokens; ++token) {
    const auto spread = Vector(splat(load<std::int32_t>(activations + token * kChunkBytes)));
    SSDC_UNROLL
    for (int part = 0; part < vectors; ++part)
      sums[token][part] = add(sums[token][part], weights[part], spread);
  }
}

// The same for `chunks` chunks of activations, moving both pointers on. With `nibbles`, a step of
// the weights serves two of the activations.
template <bool nibbles = false, int tokens, int vectors, class Vector, class Add>
SSDC_INLINE void add_chunks(Vector (&sums)[tokens][vectors], int chunks, const std::byte*& weights,
                            const std::byte*& activations, Prefetcher& prefetcher, Add add) {
  constexpr int kSteps = nibbles ? kChunkSteps / 2 : kChunkSteps;
  do {
    SSDC_UNROLL
    for (int step = 0; step < kSteps; ++step, weights += kStepBytes) {
      prefetcher.keep_up<vectors * kVectorBytes>(weights);
      SSDC_UNROLL
      for (int half = 0; half <= nibbles; ++half) {
        Vector loaded[vectors];
        SSDC_UNROLL
        for (int part = 0; part < vectors; ++part) {
          loaded[part] = load<Vector>(weights + part * kVectorBytes);
          if constexpr (nibbles) loaded[part] = (loaded[part] >> 4 * half) & 0x0F0F0F0F;
        }
        add_step(sums, loaded, activations + 4 * (nibbles ? 2 * step + half : step), add);
      }
    }
    activations += tokens * kChunkBytes;
  } while (--chunks > 0);
}

template <int tokens, int vectors, class Visit>
SSDC_INLINE void for_each_sum(Visit visit) {
  SSDC_UNROLL
  for (int token = 0; token < tokens; ++token) {
    SSDC_UNROLL
    for (int part = 0; part < vectors; ++part) visit(token, part);
  }
}

#define SSDC_LAMBDA __attribute__((always_inline))

template <class Isa, int tokens>
void multiply_floats(const Tile& tile) {
  constexpr int kRun = 256;  // inputs that are added up apart, which keeps rounding errors small
  Prefetcher prefetcher(tile);
  for (int first = 0; first < kPanel; first += kStrip<Isa>) {
    const std::byte *weights = tile.weights + 4 * first, *activations = tile.activations;
    for (int done = 0; done < tile.inputs; done += kRun) {
      Floats sums[tokens][Isa::kVectors] = {};
      add_chunks(sums, least(kRun, tile.inputs - done) / 4, weights, activations, prefetcher,
                 [](Floats sum, Floats a, Floats b) { return Isa::multiply_add(sum, a, b); });
      for_each_sum<tokens, Isa::kVectors>([&](int token, int part) SSDC_LAMBDA {
        float* result = tile.results + token * tile.stride + first + part * kLanes;
        store(result, done == 0 ? sums[token][part] : load(result) + sums[token][part]);
      });
    }
  }
}

template <class Isa, int tokens>
void multiply_int8(const Tile& tile) {
  Prefetcher prefetcher(tile);
  for (int first = 0; first < kPanel; first += kStrip<Isa>) {
    const std::byte *weights = tile.weights + 4 * first, *activations = tile.activations;
    Ints sums[tokens][Isa::kVectors] = {};
    add_chunks(sums, tile.inputs / kChunkBytes, weights, activations, prefetcher,
               [](Ints sum, Ints a, Ints b) { return Isa::dot(sum, a, b); });
    for_each_sum<tokens, Isa::kVectors>([&](int token, int part) SSDC_LAMBDA {
      const int output = first + part * kLanes;
      const Words excess = load<Words>(tile.sums + output) * Isa::kActivationBias;
      const Floats scales = load(static_cast<const float*>(tile.scales) + output);
      store(
          tile.results + token * tile.stride + output,
          to_floats(Ints(Words(sums[token][part]) - excess)) * tile.roundings[token].step * scales);
    });
  }
}

SSDC_INLINE Floats load_bf16(const std::uint16_t* from) {
  using Halves = std::uint16_t __attribute__((vector_size(2 * kLanes)));
  return Floats(__builtin_convertvector(load<Halves>(from), Words) << 16);
}

// A block's sum has 15 bits and its scale 8. Their product is exact, so fusing it changes nothing.
template <class Isa, int tokens>
void multiply_int4(const Tile& tile) {
  constexpr int kVectors = Isa::kVectors;
  Prefetcher prefetcher(tile);
  for (int first = 0; first < kPanel; first += kStrip<Isa>) {
    const std::byte *weights = tile.weights + 4 * first, *activations = tile.activations;
    const auto* halves = static_cast<const std::uint16_t*>(tile.scales) + first;
    const Rounding* roundings = tile.roundings;
    Floats totals[tokens][kVectors] = {};
    for (int left = tile.inputs; left > 0; left -= kInt4Block) {
      Ints sums[tokens][kVectors];
      for_each_sum<tokens, kVectors>([&](int token, int part) SSDC_LAMBDA {
        sums[token][part] = splat(Isa::kNarrowSums ? 0 : roundings[token].offset);
      });
      add_chunks<true>(sums, kInt4Block / kChunkBytes, weights, activations, prefetcher,
                       [](Ints sum, Ints a, Ints b) { return Isa::dot_nibbles(sum, a, b); });
      __builtin_prefetch(halves + 32 * kPanel);
      Floats scales[kVectors];
      SSDC_UNROLL
      for (int part = 0; part < kVectors; ++part) scales[part] = load_bf16(halves + part * kLanes);
      for_each_sum<tokens, kVectors>([&](int token, int part) SSDC_LAMBDA {
        Ints sum = sums[token][part];
        if (Isa::kNarrowSums) sum = Isa::widen(sum) + roundings[token].offset;
        totals[token][part] = Isa::multiply_add(totals[token][part], to_floats(sum), scales[part]);
      });
      halves += kPanel, roundings += tokens;
    }
    for_each_sum<tokens, kVectors>([&](int token, int part) SSDC_LAMBDA {
      store(tile.results + token * tile.stride + first + part * kLanes,
            totals[token][part] * tile.roundings[token].step);
    });
  }
}

SSDC_INLINE Ints load_zeros(const Tile& tile, int index) {
  using Bytes = std::int8_t __attribute__((vector_size(kLanes)));
  return __builtin_convertvector(load<Bytes>(tile.zeros + index), Ints);
}

template <class Isa, int tokens, bool nibbles>
void multiply_blocks(const Tile& tile) {
  constexpr int kBias = nibbles ? 8 : Isa::kByteBias, kVectors = Isa::kVectors;
  const auto dot = [](Ints sum, Ints a, Ints b) {
    return nibbles ? Isa::dot_nibbles(sum, a, b) : Isa::dot_bytes(sum, a, b);
  };
  const int blocks = tile.inputs / tile.block;
  Prefetcher prefetcher(tile);
  for (int first = 0; first < kPanel; first += kStrip<Isa>) {
    const std::byte *weights = tile.weights + 4 * first, *activations = tile.activations;
    Floats totals[tokens][kVectors] = {};
    for (int block = 0; block < blocks; ++block) {
      Ints sums[tokens][kVectors] = {};
      add_chunks<nibbles>(sums, tile.block / kChunkBytes, weights, activations, prefetcher, dot);

      const Rounding* roundings = tile.roundings + block * tokens;
      const int index = block * kPanel + first;
      Floats scales[kVectors];
      SSDC_UNROLL
      for (int part = 0; part < kVectors; ++part)
        scales[part] = load(static_cast<const float*>(tile.scales) + index + part * kLanes);
      const auto add_block = [&](auto zero) SSDC_LAMBDA {
        for_each_sum<tokens, kVectors>([&](int token, int part) SSDC_LAMBDA {
          Ints sum = nibbles ? Isa::widen(sums[token][part]) : sums[token][part];
          sum += zero(part) * splat(roundings[token].offset);
          totals[token][part] += to_floats(sum) * scales[part] * roundings[token].step;
        });
      };
      if (tile.zeros) {
        add_block([&](int part) { return load_zeros(tile, index + part * kLanes) + kBias; });
      } else {
        add_block([](int) { return kBias; });
      }
    }
    for_each_sum<tokens, kVectors>([&](int token, int part) SSDC_LAMBDA {
      store(tile.results + token * tile.stride + first + part * kLanes, totals[token][part]);
    });
  }
}

template <class Isa, Storage storage, int... less>
constexpr Product product(std::integer_sequence<int, less...>) {
  if constexpr (storage == Storage::fp32) {
    return {sizeof...(less), kPanel / kStrip<Isa>, {multiply_floats<Isa, less + 1>...}};
  } else if constexpr (storage == Storage::int8) {
    return {sizeof...(less), kPanel / kStrip<Isa>, {multiply_int8<Isa, less + 1>...}};
  } else if constexpr (storage == Storage::int4) {
    return {sizeof...(less), kPanel / kStrip<Isa>, {multiply_int4<Isa, less + 1>...}};
  } else {
    return {sizeof...(less),
            kPanel / kStrip<Isa>,
            {multiply_blocks<Isa, less + 1, storage == Storage::int4_blocks>...}};
  }
}

}  // namespace
}  // namespace ssdc::kernels
