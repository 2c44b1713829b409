// The native backends. Each is compiled only when CMake finds its SDK.
#pragma once

#include "kernels/thread_pool.h"
#include "ssdc/backend.h"

namespace ssdc {

std::shared_ptr<Backend> open_onnx_cpu(const Hardware& hardware);
// Backends that are given one pool share its threads, and their graphs take turns.
std::shared_ptr<Backend> open_onnx_cpu_on(std::shared_ptr<kernels::ThreadPool> pool);
std::shared_ptr<Backend> open_onnx_cuda(const Hardware& hardware);
std::shared_ptr<Backend> open_tensorrt(const Hardware& hardware);

}  // namespace ssdc
