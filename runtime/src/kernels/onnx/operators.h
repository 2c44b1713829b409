// Each operator's kernel. Its definition in standard ONNX is in the compiler's `kernels` folder.
#pragma once

#include "kernels/onnx/node.h"

namespace ssdc::kernels {

Kernel float_product(const Node& node);
Kernel int8_product(const Node& node);
Kernel int4_product(const Node& node);
Kernel int8_block_product(const Node& node);
Kernel int4_block_product(const Node& node);

Kernel tree_attention(const Node& node);
Kernel move_rows(const Node& node);

Kernel rms_norm(const Node& node);
Kernel silu_gate(const Node& node);
Kernel gelu_gate(const Node& node);
Kernel scores(const Node& node);
Kernel perturb(const Node& node);
Kernel top(const Node& node);

}  // namespace ssdc::kernels
