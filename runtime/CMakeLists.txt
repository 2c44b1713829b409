cmake_minimum_required(VERSION 3.22)
project(ssdc VERSION 0.1.0 LANGUAGES CXX)

option(SSDC_WARNINGS_AS_ERRORS "Fail the build on a compiler warning" OFF)
option(SSDC_BUILD_EXAMPLES "Build ssdc-generate" ${PROJECT_IS_TOP_LEVEL})
option(SSDC_BUILD_TESTS "Build the C++ tests, which need doctest" OFF)
option(SSDC_INSTALL "Install the library, its headers and its package config" ${PROJECT_IS_TOP_LEVEL})
set(SSDC_CARRY_ONNXRUNTIME OFF CACHE STRING "The Python package whose library is installed with ours")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

function(ssdc_warnings target)
  if(CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang")
    target_compile_options(${target} PRIVATE
      -Wall -Wextra -Wpedantic -Wshadow $<$<BOOL:${SSDC_WARNINGS_AS_ERRORS}>:-Werror>)
  endif()
endfunction()

# Only the headers are needed, and under pip they come from a wheel with no CMake config.
find_path(SSDC_JSON_INCLUDE_DIR nlohmann/json.hpp PATH_SUFFIXES nlohmann_json/include)
if(NOT SSDC_JSON_INCLUDE_DIR)
  message(FATAL_ERROR "ssdc needs nlohmann/json.hpp: install nlohmann-json3-dev, "
                      "or set SSDC_JSON_INCLUDE_DIR")
endif()

set(building_wheel OFF)
if(SKBUILD AND PROJECT_IS_TOP_LEVEL)
  set(building_wheel ON)
  set(BUILD_SHARED_LIBS OFF)
endif()

include(cmake/carry.cmake)
include(cmake/names.cmake)
add_library(ssdc_runtime)
add_subdirectory(src)
add_library(ssdc::runtime ALIAS ssdc_runtime)
target_compile_features(ssdc_runtime PUBLIC cxx_std_17)
target_include_directories(ssdc_runtime PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> PRIVATE src ${PROJECT_BINARY_DIR}/generated)
target_include_directories(ssdc_runtime SYSTEM PRIVATE ${SSDC_JSON_INCLUDE_DIR})
# Compiled in batches, the sources share their templates' code: a quicker build, a smaller archive.
set_target_properties(ssdc_runtime PROPERTIES POSITION_INDEPENDENT_CODE ON UNITY_BUILD ON
  UNITY_BUILD_BATCH_SIZE 32)
# Only the kernels gain from -O3, and they ask for it.
target_compile_options(ssdc_runtime PRIVATE $<$<CONFIG:Release>:-O2>)
ssdc_warnings(ssdc_runtime)
find_package(Threads REQUIRED)
target_link_libraries(ssdc_runtime PRIVATE Threads::Threads ${CMAKE_DL_LIBS})

# Python's packages bring ONNX Runtime and TensorRT, so a wheel needs no SDK.
if(building_wheel)
  add_subdirectory(python)
  return()
endif()

target_sources(ssdc_runtime PRIVATE src/api/c_api.cpp)
set_target_properties(ssdc_runtime PROPERTIES
  OUTPUT_NAME ssdc
  EXPORT_NAME runtime
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
  VISIBILITY_INLINES_HIDDEN ON)

include(cmake/sdks.cmake)
if(SSDC_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()
if(SSDC_BUILD_TESTS)
  add_subdirectory(tests)
endif()
if(SSDC_INSTALL)
  include(cmake/install.cmake)
endif()
