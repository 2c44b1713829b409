// x86 with AVX2 and FMA.
#include <immintrin.h>

#define SSDC_LANES 8
#include "kernels/paths/assemble.h"

namespace ssdc::kernels {
namespace {

struct Avx2 {
  static constexpr int kRegisters = 16, kVectors = 2, kTokens = 5, kBlockTokens = 5;
  static constexpr int kActivationBias = 128, kByteBias = 0;
  static constexpr bool kNarrowSums = true;

  // It adds neighbouring products in 16 bits, and would saturate. Each caller keeps them in range.
  static SSDC_INLINE Ints pairs(Ints unsigned_bytes, Ints signed_bytes) {
    return Ints(_mm256_maddubs_epi16(__m256i(unsigned_bytes), __m256i(signed_bytes)));
  }

  // Otherwise the compiler puts integer additions off, and runs out of registers for their terms.
  static SSDC_INLINE Ints settled(Ints sums) {
    asm("" : "+x"(sums));
    return sums;
  }

  static SSDC_INLINE Floats multiply_add(Floats sums, Floats a, Floats b) {
    return _mm256_fmadd_ps(a, b, sums);
  }
  static SSDC_INLINE Ints dot(Ints sums, Ints weights, Ints activations) {
    return settled(Ints(Words(sums) + Words(widen(pairs(activations, weights)))));
  }
  static SSDC_INLINE Ints dot_bytes(Ints sums, Ints weights, Ints activations) {
    const Ints sizes = Ints(_mm256_abs_epi8(__m256i(weights)));
    const Ints flipped = Ints(_mm256_sign_epi8(__m256i(activations), __m256i(weights)));
    return settled(sums + widen(pairs(sizes, flipped)));
  }
  static SSDC_INLINE Ints dot_nibbles(Ints sums, Ints weights, Ints activations) {
    return settled(Ints(Shorts(sums) + Shorts(pairs(weights, activations))));
  }
  static SSDC_INLINE Ints widen(Ints sums) {
    return Ints(_mm256_madd_epi16(__m256i(sums), _mm256_set1_epi16(1)));
  }
  static SSDC_INLINE Ints load_levels(const std::int8_t* from) {
    return Ints(_mm256_cvtepi8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(from))));
  }
  static SSDC_INLINE Longs square(Longs x) {
    return Longs(_mm256_mul_epu32(__m256i(x), __m256i(x)));
  }
};

}  // namespace

extern const Path kAvx2 = assemble<Avx2>("avx2");

}  // namespace ssdc::kernels
