// Makes a path from the instructions of one set. tiles.h lists those that the products need. `Isa`
// also gives its number of vector registers, `square`, of the low 32 bits of each 64, and
// `load_levels`, which reads a signed byte into each lane.
#pragma once

#include "kernels/paths/attention.h"
#include "kernels/paths/delta.h"
#include "kernels/paths/int8_attention.h"
#include "kernels/paths/rounding.h"
#include "kernels/paths/rows.h"
#include "kernels/paths/tiles.h"

namespace ssdc::kernels {
namespace {

template <class Isa>
constexpr Path assemble(const char* name) {
  using Tokens = std::make_integer_sequence<int, Isa::kTokens>;
  using BlockTokens = std::make_integer_sequence<int, Isa::kBlockTokens>;
  return {name,
          {product<Isa, Storage::fp32>(Tokens{}), product<Isa, Storage::int8>(Tokens{}),
           product<Isa, Storage::int4>(BlockTokens{}),
           product<Isa, Storage::int8_blocks>(BlockTokens{}),
           product<Isa, Storage::int4_blocks>(BlockTokens{})},
          turn,
          round<Isa>,
          rms_norm,
          gate,
          cap,
          delta,
          score<Isa>,
          exponentiate,
          mix<Isa>,
          round_row,
          score_int8<Isa>,
          mix_int8<Isa>,
          temper,
          perturb<Isa>};
}

}  // namespace
}  // namespace ssdc::kernels
