// 64-bit Arm with the dot-product extension, as in a Jetson Orin or Thor.
#include <arm_neon.h>

#define SSDC_LANES 4
#include "kernels/paths/assemble.h"

namespace ssdc::kernels {
namespace {

struct Dotprod {
  static constexpr int kRegisters = 32, kVectors = 4, kTokens = 5, kBlockTokens = 4;
  static constexpr int kActivationBias = 0, kByteBias = 0;
  static constexpr bool kNarrowSums = false;

  static SSDC_INLINE Floats multiply_add(Floats sums, Floats a, Floats b) {
    return Floats(vfmaq_f32(float32x4_t(sums), float32x4_t(a), float32x4_t(b)));
  }
  static SSDC_INLINE Ints dot(Ints sums, Ints weights, Ints activations) {
    return Ints(vdotq_s32(int32x4_t(sums), int8x16_t(weights), int8x16_t(activations)));
  }
  static constexpr auto dot_bytes = dot, dot_nibbles = dot;
  static SSDC_INLINE Ints widen(Ints sums) { return sums; }
  static SSDC_INLINE Ints load_levels(const std::int8_t* from) {
    const int8x8_t bytes = vreinterpret_s8_s32(vdup_n_s32(load<std::int32_t>(from)));
    return Ints(vmovl_s16(vget_low_s16(vmovl_s8(bytes))));
  }
  static SSDC_INLINE Longs square(Longs x) {
    const uint32x2_t low = vmovn_u64(uint64x2_t(x));
    return Longs(vmull_u32(low, low));
  }
};

}  // namespace

extern const Path kDotprod = assemble<Dotprod>("dotprod");

}  // namespace ssdc::kernels
