// The native backends. Each is compiled only when CMake finds its SDK.
#pragma once

#include "ssdc/backend.h"

namespace ssdc {

std::shared_ptr<Backend> open_onnx_cpu(const Hardware& hardware);
std::shared_ptr<Backend> open_onnx_cuda(const Hardware& hardware);
std::shared_ptr<Backend> open_tensorrt(const Hardware& hardware);

}  // namespace ssdc
