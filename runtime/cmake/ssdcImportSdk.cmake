# Defines ssdc::<sdk> over an SDK's library. Both the build and the installed package use this.
function(ssdc_import_sdk sdk library)
  if(TARGET ssdc::${sdk})
    return()
  endif()
  add_library(ssdc::${sdk} UNKNOWN IMPORTED)
  set_target_properties(ssdc::${sdk} PROPERTIES IMPORTED_LOCATION "${library}")

  # A library from conda-forge needs the libstdc++ beside it, which is newer than most systems'.
  get_filename_component(folder "${library}" DIRECTORY)
  if(EXISTS "${folder}/../conda-meta" AND EXISTS "${folder}/libstdc++.so.6")
    target_link_libraries(ssdc::${sdk} INTERFACE "${folder}/libstdc++.so.6")
  endif()
endfunction()
