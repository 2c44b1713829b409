# An application's own project. It takes ssdc from SSDC_SOURCE if that is set, or else installed.
cmake_minimum_required(VERSION 3.22)
project(application LANGUAGES CXX)

set(settings CMAKE_BUILD_TYPE CMAKE_CXX_FLAGS CMAKE_CXX_STANDARD CMAKE_CUDA_ARCHITECTURES
  CMAKE_POSITION_INDEPENDENT_CODE BUILD_SHARED_LIBS)
foreach(setting IN LISTS settings)
  set(before_${setting} "${${setting}}")
endforeach()

if(SSDC_SOURCE)
  add_subdirectory(${SSDC_SOURCE} ssdc)
else()
  find_package(ssdc 0.1 REQUIRED)
endif()

foreach(setting IN LISTS settings)
  if(NOT "${${setting}}" STREQUAL "${before_${setting}}")
    message(FATAL_ERROR "ssdc changed the application's ${setting}")
  endif()
endforeach()
foreach(property INTERFACE_COMPILE_OPTIONS INTERFACE_COMPILE_DEFINITIONS INTERFACE_LINK_OPTIONS)
  get_target_property(imposed ssdc::runtime ${property})
  if(imposed)
    message(FATAL_ERROR "ssdc imposes ${imposed} on the application")
  endif()
endforeach()

add_executable(application ../../../runtime/examples/generate.cpp)
target_link_libraries(application PRIVATE ssdc::runtime)

# The kernels' tests need no SDK, so they can run wherever this is built for.
if(SSDC_SOURCE)
  add_executable(kernel-tests ${SSDC_SOURCE}/tests/main.cpp ${SSDC_SOURCE}/tests/test_kernels.cpp)
  target_include_directories(kernel-tests PRIVATE ${SSDC_SOURCE}/src ${ssdc_BINARY_DIR}/generated)
  target_link_libraries(kernel-tests PRIVATE ssdc::runtime)
  target_link_options(kernel-tests PRIVATE -static)
endif()
