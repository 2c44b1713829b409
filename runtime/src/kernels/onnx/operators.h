// Each operator's kernel. Its definition in standard ONNX is in the compiler's `kernels` folder.
#pragma once

#include "kernels/onnx/node.h"

namespace ssdc::kernels {

using MakeKernel = Kernel(const Node&);

MakeKernel float_product, int8_product, int4_product, int8_block_product, int4_block_product;
MakeKernel routed_float_product, routed_int8_product, routed_int4_product,
    routed_int8_block_product, routed_int4_block_product, route, blend;
MakeKernel tree_attention, layer_attention, move_rows, int8_attention, move_int8_rows, gated_delta;
MakeKernel rms_norm, silu_gate, gelu_gate, sigmoid_gate, soft_cap, scores, perturb, top;

// Takes an OrtSessionOptions and an OrtApiBase, and returns an OrtStatus, which is null on success.
// Sessions with those options run our kernels in place of a graph's functions of the same names.
void* register_operators(void* session_options, const void* api_base) noexcept;

}  // namespace ssdc::kernels
