// Any little-endian processor. The compiler maps these vectors to whatever it has.
#define SSDC_LANES 4
#include "kernels/paths/assemble.h"

namespace ssdc::kernels {
namespace {

struct Portable {
  static constexpr int kRegisters = 16, kVectors = 4, kTokens = 2, kBlockTokens = 2;
  static constexpr int kActivationBias = 0, kByteBias = 0;
  static constexpr bool kNarrowSums = true;

  using Halves = std::uint16_t __attribute__((vector_size(4 * kLanes)));

  // The products of neighbouring bytes, added in 16 bits. They fit, as no activation is -128.
  static SSDC_INLINE Halves pairs(Ints a, Ints b) {
    const auto low = [](Ints bytes) { return Halves(Shorts(Halves(bytes) << 8) >> 8); };
    const auto high = [](Ints bytes) { return Halves(Shorts(bytes) >> 8); };
    return low(a) * low(b) + high(a) * high(b);
  }

  static SSDC_INLINE Floats multiply_add(Floats sums, Floats a, Floats b) {
#ifdef __FP_FAST_FMAF
    for (int lane = 0; lane < kLanes; ++lane)
      sums[lane] = __builtin_fmaf(a[lane], b[lane], sums[lane]);
    return sums;
#else
    return sums + a * b;
#endif
  }
  static SSDC_INLINE Ints dot(Ints sums, Ints weights, Ints activations) {
    return sums + widen(Ints(pairs(weights, activations)));
  }
  static constexpr auto dot_bytes = dot;
  static SSDC_INLINE Ints dot_nibbles(Ints sums, Ints weights, Ints activations) {
    return Ints(Halves(sums) + pairs(weights, activations));
  }
  static SSDC_INLINE Ints widen(Ints sums) {
    return (Ints(Words(sums) << 16) >> 16) + (sums >> 16);
  }
  static SSDC_INLINE Ints load_levels(const std::int8_t* from) {
    const auto word = load<std::uint32_t>(from);
    return Ints(Words{word << 24, word << 16, word << 8, word}) >> 24;
  }
  static SSDC_INLINE Longs square(Longs x) { return x * x; }
};

}  // namespace

extern const Path kPortable = assemble<Portable>("portable");

}  // namespace ssdc::kernels
