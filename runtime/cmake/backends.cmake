# Adds each native backend whose SDK is found. Sets ssdc_platforms and ssdc_sdks.
# Nothing here is CUDA source, so the CUDA language and its architectures are never touched.
include(${CMAKE_CURRENT_LIST_DIR}/ssdcImportSdk.cmake)

set(ssdc_platforms "")
set(ssdc_sdks "")

# Looks under SSDC_<SDK>_ROOT, then where CMake usually does, and sets ssdc_has_<sdk>.
# SSDC_WITH_<SDK> is AUTO, ON (fail without it) or OFF.
function(ssdc_find_sdk sdk header)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "" "LIBRARIES;PATHS;SUFFIXES")
  string(TOUPPER ${sdk} SDK)
  set(SSDC_WITH_${SDK} AUTO CACHE STRING "Whether to use ${sdk}: AUTO, ON or OFF")
  set(ssdc_has_${sdk} OFF PARENT_SCOPE)
  if(NOT SSDC_WITH_${SDK})
    return()
  endif()
  set(target targets/${CMAKE_SYSTEM_PROCESSOR}-linux)
  find_path(SSDC_${SDK}_INCLUDE_DIR ${header} HINTS ${SSDC_${SDK}_ROOT} PATHS ${arg_PATHS}
    PATH_SUFFIXES ${target}/include include ${arg_SUFFIXES})
  find_library(SSDC_${SDK}_LIBRARY NAMES ${arg_LIBRARIES} NAMES_PER_DIR
    HINTS ${SSDC_${SDK}_ROOT} PATHS ${arg_PATHS} PATH_SUFFIXES ${target}/lib lib lib64)
  if(SSDC_${SDK}_INCLUDE_DIR AND SSDC_${SDK}_LIBRARY)
    set(ssdc_has_${sdk} ON PARENT_SCOPE)
  elseif(SSDC_${SDK}_ROOT OR NOT SSDC_WITH_${SDK} STREQUAL "AUTO")
    message(FATAL_ERROR "ssdc cannot find both ${header} and the library of ${sdk}; set "
      "SSDC_${SDK}_ROOT to the folder above them, or SSDC_WITH_${SDK} to OFF")
  endif()
endfunction()

macro(ssdc_use_sdk sdk SDK)
  ssdc_import_sdk(${sdk} "${SSDC_${SDK}_LIBRARY}")
  target_include_directories(ssdc_runtime SYSTEM PRIVATE "${SSDC_${SDK}_INCLUDE_DIR}")
  target_compile_definitions(ssdc_runtime PRIVATE SSDC_HAS_${SDK})
  target_link_libraries(ssdc_runtime PUBLIC ssdc::${sdk})
  list(APPEND ssdc_sdks ${sdk})
endmacro()

ssdc_find_sdk(onnxruntime onnxruntime_cxx_api.h LIBRARIES onnxruntime SUFFIXES
  onnxruntime onnxruntime/core/session include/onnxruntime include/onnxruntime/core/session)
ssdc_find_sdk(tensorrt NvInferRuntime.h LIBRARIES nvinfer tensorrt_rtx)
ssdc_find_sdk(cuda cuda_runtime_api.h LIBRARIES cudart
  PATHS ${CUDAToolkit_ROOT} $ENV{CUDA_PATH} /usr/local/cuda)

set(backends ${PROJECT_SOURCE_DIR}/src/backends)
target_sources(ssdc_runtime PRIVATE ${backends}/cores.cpp ${backends}/native.cpp)

if(ssdc_has_onnxruntime)
  ssdc_use_sdk(onnxruntime ONNXRUNTIME)
  target_sources(ssdc_runtime PRIVATE ${backends}/onnx_cpu.cpp ${backends}/onnx_steps.cpp)
  list(APPEND ssdc_platforms cpu)
  message(STATUS "ssdc backend: ONNX Runtime on a CPU (${SSDC_ONNXRUNTIME_LIBRARY})")
else()
  message(STATUS "ssdc has no ONNX Runtime backend; SSDC_ONNXRUNTIME_ROOT would add it")
endif()

if(ssdc_has_cuda AND (ssdc_has_onnxruntime OR ssdc_has_tensorrt))
  ssdc_use_sdk(cuda CUDA)
  target_sources(ssdc_runtime PRIVATE ${backends}/cuda_backend.cpp)
endif()

if(ssdc_has_cuda AND ssdc_has_onnxruntime)
  target_sources(ssdc_runtime PRIVATE ${backends}/onnx_cuda.cpp)
  list(APPEND ssdc_platforms cuda)
  message(STATUS "ssdc backend: ONNX Runtime on CUDA (${SSDC_CUDA_LIBRARY})")
elseif(ssdc_has_onnxruntime)
  message(STATUS "ssdc has no ONNX Runtime backend for CUDA; SSDC_CUDA_ROOT would add it")
endif()

if(ssdc_has_cuda AND ssdc_has_tensorrt)
  ssdc_use_sdk(tensorrt TENSORRT)
  target_sources(ssdc_runtime PRIVATE ${backends}/tensorrt.cpp ${backends}/tensorrt_engines.cpp)
  # TensorRT and TensorRT-RTX export the same symbols, so a program can have only one of them.
  get_filename_component(library "${SSDC_TENSORRT_LIBRARY}" NAME)
  if(library MATCHES "rtx")
    target_compile_definitions(ssdc_runtime PRIVATE SSDC_TENSORRT_IS_RTX)
    list(APPEND ssdc_platforms rtx)
    message(STATUS "ssdc backend: TensorRT-RTX (${SSDC_TENSORRT_LIBRARY})")
  else()
    list(APPEND ssdc_platforms tensorrt jetpack6)
    message(STATUS "ssdc backend: TensorRT (${SSDC_TENSORRT_LIBRARY})")
  endif()
elseif(ssdc_has_tensorrt AND (SSDC_TENSORRT_ROOT OR NOT SSDC_WITH_TENSORRT STREQUAL "AUTO"))
  message(FATAL_ERROR "ssdc's TensorRT backend needs the CUDA runtime too; set SSDC_CUDA_ROOT")
else()
  message(STATUS "ssdc has no TensorRT backend; SSDC_TENSORRT_ROOT and SSDC_CUDA_ROOT would add it")
endif()
