# tests/embedding builds these, and runs them on a bundle that it names in SSDC_TEST_BUNDLE.
find_package(doctest REQUIRED)

function(ssdc_test_program name)
  add_executable(${name} known_leaks.cpp ${ARGN})
  target_link_libraries(${name} PRIVATE ssdc::runtime Threads::Threads)
  target_include_directories(${name} PRIVATE ../src ${PROJECT_BINARY_DIR}/generated)
  target_include_directories(${name} SYSTEM PRIVATE ${SSDC_JSON_INCLUDE_DIR})
  target_compile_options(${name} PRIVATE -O0)  # optimising doctest's macros takes minutes
  ssdc_warnings(${name})
endfunction()

ssdc_test_program(ssdc-tests
  main.cpp test_c_api.cpp test_executor.cpp test_kernels.cpp test_manifest.cpp
  test_session.cpp test_text.cpp test_threads.cpp)
target_link_libraries(ssdc-tests PRIVATE doctest::doctest)

ssdc_test_program(ssdc-text-fuzz text_fuzz.cpp)

# The part that is worth a build with ThreadSanitizer.
ssdc_test_program(ssdc-thread-tests main.cpp test_kernels.cpp test_threads.cpp)
target_link_libraries(ssdc-thread-tests PRIVATE doctest::doctest)
set_target_properties(ssdc-thread-tests PROPERTIES EXCLUDE_FROM_ALL ON)

if(NOT ssdc_has_onnxruntime OR NOT ssdc_has_cuda OR ssdc_has_tensorrt)
  message(STATUS "ssdc leaves out the tests that need the headers of ONNX Runtime and CUDA, and "
    "a build with SSDC_WITH_TENSORRT set to OFF")
  return()
endif()

target_sources(ssdc-tests PRIVATE test_interfaces.cpp)
target_include_directories(ssdc-tests SYSTEM PRIVATE
  ${SSDC_ONNXRUNTIME_INCLUDE_DIR} ${SSDC_CUDA_INCLUDE_DIR})

ssdc_test_program(ssdc-backend-pipe
  backend_pipe.cpp
  ../src/backends/tensorrt_sdk.cpp
  simulated_gpu/cuda_driver.cpp
  simulated_gpu/tensorrt_runtime.cpp)
target_include_directories(ssdc-backend-pipe PRIVATE simulated_gpu)
target_include_directories(ssdc-backend-pipe SYSTEM PRIVATE ${SSDC_ONNXRUNTIME_INCLUDE_DIR})
