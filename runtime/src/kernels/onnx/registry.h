// Offering the kernels to ONNX Runtime.
#pragma once

namespace ssdc::kernels {

// Takes an OrtSessionOptions and an OrtApiBase, and returns an OrtStatus, which is null on success.
// Sessions with those options run our kernels in place of a graph's functions of the same names.
void* register_operators(void* session_options, const void* api_base) noexcept;

}  // namespace ssdc::kernels
