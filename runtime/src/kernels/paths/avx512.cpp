// x86 with AVX-512 VNNI: Intel's servers since Cascade Lake, and AMD since Zen 4.
#include <immintrin.h>

#define SSDC_LANES 16
#include "kernels/paths/assemble.h"

namespace ssdc::kernels {
namespace {

struct Avx512 {
  static constexpr int kRegisters = 32, kVectors = 2, kTokens = 14, kBlockTokens = 12;
  static constexpr int kActivationBias = 128, kByteBias = 128;  // one side must be unsigned
  static constexpr bool kNarrowSums = false;

  // With the intrinsic, GCC 12 copies every sum to another register and back.
  static SSDC_INLINE Ints dot_unsigned(Ints sums, Ints unsigned_bytes, Ints signed_bytes) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(unsigned_bytes), "v"(signed_bytes));
    return sums;
  }

  static SSDC_INLINE Floats multiply_add(Floats sums, Floats a, Floats b) {
    return _mm512_fmadd_ps(a, b, sums);
  }
  static SSDC_INLINE Ints dot(Ints sums, Ints weights, Ints activations) {
    return dot_unsigned(sums, activations, weights);
  }
  static SSDC_INLINE Ints dot_bytes(Ints sums, Ints weights, Ints activations) {
    return dot_unsigned(sums, Ints(Words(weights) ^ 0x80808080), activations);
  }
  static SSDC_INLINE Ints dot_nibbles(Ints sums, Ints weights, Ints activations) {
    return dot_unsigned(sums, weights, activations);
  }
  static SSDC_INLINE Ints widen(Ints sums) { return sums; }
  static SSDC_INLINE Ints load_levels(const std::int8_t* from) {
    return Ints(_mm512_maskz_cvtepi8_epi32(0xFFFF, load<__m128i>(from)));
  }
  static SSDC_INLINE Longs square(Longs x) {
    return Longs(_mm512_maskz_mul_epu32(0xFF, __m512i(x), __m512i(x)));
  }
};

}  // namespace

extern const Path kAvx512 = assemble<Avx512>("avx512");

}  // namespace ssdc::kernels
