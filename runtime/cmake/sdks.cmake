# Finds ONNX Runtime and TensorRT, and sets ssdc_platforms. Both are opened at run time, as the CUDA
# driver is, so this only records where they are, and gives the TensorRT adapter its headers.
include(${CMAKE_CURRENT_LIST_DIR}/ssdcImportSdk.cmake)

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

ssdc_find_sdk(onnxruntime onnxruntime_cxx_api.h LIBRARIES onnxruntime SUFFIXES
  onnxruntime onnxruntime/core/session include/onnxruntime include/onnxruntime/core/session)
ssdc_find_sdk(tensorrt NvInferRuntime.h LIBRARIES nvinfer tensorrt_rtx)
ssdc_find_sdk(cuda cuda_runtime_api.h LIBRARIES cudart
  PATHS ${CUDAToolkit_ROOT} $ENV{CUDA_PATH} /usr/local/cuda)

set(ssdc_platforms cpu cuda)
if(ssdc_has_onnxruntime)
  ssdc_import_onnxruntime("${SSDC_ONNXRUNTIME_LIBRARY}")
  target_link_libraries(ssdc_runtime PUBLIC ssdc::onnxruntime)
  message(STATUS "ssdc backend: ONNX Runtime on a CPU or on CUDA (${SSDC_ONNXRUNTIME_LIBRARY})")
else()
  message(STATUS "ssdc will look for ONNX Runtime when it runs; SSDC_ONNXRUNTIME_ROOT would name one")
endif()

if(ssdc_has_cuda AND ssdc_has_tensorrt)
  target_sources(ssdc_runtime PRIVATE ${PROJECT_SOURCE_DIR}/src/backends/tensorrt_sdk.cpp)
  target_include_directories(ssdc_runtime SYSTEM PRIVATE "${SSDC_TENSORRT_INCLUDE_DIR}" "${SSDC_CUDA_INCLUDE_DIR}")
  # TensorRT and TensorRT-RTX have headers of the same names, so a build has only one of them.
  file(REAL_PATH "${SSDC_TENSORRT_LIBRARY}" library)
  if(library MATCHES "rtx[^/]*$")
    set(platforms rtx)
    target_compile_definitions(ssdc_runtime PRIVATE SSDC_TENSORRT_IS_RTX)
  else()
    set(platforms jetpack6 tensorrt)
  endif()
  list(APPEND ssdc_platforms ${platforms})
  list(JOIN platforms "\",\"" platforms)
  string(REGEX REPLACE "([.]so[.][0-9]+)[.0-9]*$" "\\1" library "${library}")  # as a linker names it
  target_compile_definitions(ssdc_runtime PRIVATE
    SSDC_TENSORRT_PATH="${library}" SSDC_TENSORRT_PLATFORMS="${platforms}")
  message(STATUS "ssdc backend: TensorRT (${library})")
elseif(ssdc_has_tensorrt AND (SSDC_TENSORRT_ROOT OR NOT SSDC_WITH_TENSORRT STREQUAL "AUTO"))
  message(FATAL_ERROR "TensorRT's headers need CUDA's too; set SSDC_CUDA_ROOT")
else()
  message(STATUS "ssdc has no TensorRT backend; SSDC_TENSORRT_ROOT and SSDC_CUDA_ROOT would add it")
endif()
