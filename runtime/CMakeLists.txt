cmake_minimum_required(VERSION 3.22)
project(ssdc VERSION 0.1.0 LANGUAGES CXX)

option(SSDC_WARNINGS_AS_ERRORS "Fail the build on a compiler warning" OFF)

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

add_library(ssdc_runtime)
add_subdirectory(src)
add_library(ssdc::runtime ALIAS ssdc_runtime)
target_compile_features(ssdc_runtime PUBLIC cxx_std_17)
target_include_directories(ssdc_runtime PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> PRIVATE src)
target_include_directories(ssdc_runtime SYSTEM PRIVATE ${SSDC_JSON_INCLUDE_DIR})
set_target_properties(ssdc_runtime PROPERTIES POSITION_INDEPENDENT_CODE ON)
ssdc_warnings(ssdc_runtime)

if(SKBUILD AND PROJECT_IS_TOP_LEVEL)
  add_subdirectory(python)
endif()
