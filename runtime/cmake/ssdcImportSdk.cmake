# Defines ssdc::onnxruntime, for both the build and the installed package. No symbol comes from it,
# but linking it tells a program's loader where it is.
function(ssdc_import_onnxruntime library)
  if(TARGET ssdc::onnxruntime)
    return()
  endif()
  add_library(ssdc::onnxruntime UNKNOWN IMPORTED)
  set_target_properties(ssdc::onnxruntime PROPERTIES IMPORTED_LOCATION "${library}")

  # A library from conda-forge needs the libstdc++ beside it, which is newer than most systems'.
  get_filename_component(folder "${library}" DIRECTORY)
  if(EXISTS "${folder}/../conda-meta" AND EXISTS "${folder}/libstdc++.so.6")
    target_link_libraries(ssdc::onnxruntime INTERFACE "${folder}/libstdc++.so.6")
  endif()
endfunction()
