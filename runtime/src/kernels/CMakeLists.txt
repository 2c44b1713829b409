# The CPU kernels. They need no SDK.
if(NOT CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang|IntelLLVM")
  message(FATAL_ERROR "ssdc's CPU kernels need the vector types of GCC or Clang")
endif()

# They are optimised in any type of build, and keep the order and rounding of their arithmetic.
set(SSDC_KERNEL_OPTIMISATION -O3 CACHE STRING "With sanitizers, -O1 compiles in far less time")
mark_as_advanced(SSDC_KERNEL_OPTIMISATION)
function(ssdc_kernel_source source)
  target_sources(ssdc_runtime PRIVATE ${source})
  set_source_files_properties(${source} TARGET_DIRECTORY ssdc_runtime PROPERTIES
    COMPILE_OPTIONS "${SSDC_KERNEL_OPTIMISATION};-fno-fast-math;-ffp-contract=off;${ARGN}")
endfunction()

foreach(source attention.cpp delta.cpp product.cpp sampling.cpp paths/portable.cpp)
  ssdc_kernel_source(${source})
endforeach()
ssdc_kernel_source(onnx/expert_operators.cpp)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  ssdc_kernel_source(paths/avx2.cpp -mavx2 -mfma)
  ssdc_kernel_source(paths/avx512.cpp -mavx512vnni -mavx512bw -mavx512dq -mavx512vl -mfma)
  target_compile_definitions(ssdc_runtime PRIVATE SSDC_X86_PATHS)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  ssdc_kernel_source(paths/dotprod.cpp -march=armv8.2-a+dotprod)
  target_compile_definitions(ssdc_runtime PRIVATE SSDC_ARM_PATHS)
endif()

target_sources(ssdc_runtime PRIVATE
  dispatch.cpp
  onnx/cache_operators.cpp
  onnx/delta_operator.cpp
  onnx/product_operators.cpp
  onnx/registry.cpp
  onnx/row_operators.cpp
  thread_pool.cpp)
