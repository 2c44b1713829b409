# Installs ONNX Runtime's library for a CPU into `destination`, with its licences.
# SSDC_CARRY_ONNXRUNTIME is the folder of its Python package, or AUTO for the one that Python has.
function(ssdc_carry_onnxruntime destination)
  set(package ${SSDC_CARRY_ONNXRUNTIME})
  if(package STREQUAL "AUTO")
    find_package(Python REQUIRED COMPONENTS Interpreter)
    execute_process(COMMAND ${Python_EXECUTABLE} -c
      "import importlib.util as u; print(*u.find_spec('onnxruntime').submodule_search_locations)"
      OUTPUT_VARIABLE package OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  endif()
  file(GLOB library "${package}/capi/libonnxruntime.*")
  if(NOT library)
    message(FATAL_ERROR "ssdc cannot find ONNX Runtime's library in \"${package}/capi\"; "
      "run `pip install onnxruntime`, or set SSDC_CARRY_ONNXRUNTIME to that package's folder")
  endif()
  set(name libonnxruntime.so.1)  # what the library opens
  if(APPLE)
    set(name libonnxruntime.dylib)
  endif()
  install(PROGRAMS ${library} DESTINATION ${destination} RENAME ${name})
  install(FILES ${package}/LICENSE ${package}/ThirdPartyNotices.txt DESTINATION ${destination})
endfunction()
