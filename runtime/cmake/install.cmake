# Installs the headers, the library, the example and the files for CMake and pkg-config.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# A project in C alone links with the C compiler, which does not add the C++ library by itself.
if(NOT BUILD_SHARED_LIBS)
  foreach(library IN ITEMS stdc++ c++ m)
    if(library IN_LIST CMAKE_CXX_IMPLICIT_LINK_LIBRARIES)
      list(APPEND cxx_libraries ${library})
      target_link_libraries(ssdc_runtime INTERFACE $<INSTALL_INTERFACE:$<$<LINK_LANGUAGE:C>:${library}>>)
    endif()
  endforeach()
endif()

if(SSDC_CARRY_ONNXRUNTIME)
  if(NOT BUILD_SHARED_LIBS)
    message(FATAL_ERROR "SSDC_CARRY_ONNXRUNTIME needs BUILD_SHARED_LIBS, since an archive has no "
      "place of its own to look in")
  endif()
  ssdc_carry_onnxruntime(${CMAKE_INSTALL_LIBDIR}/ssdc)  # apart from any that the system has
  set_property(TARGET ssdc_runtime APPEND PROPERTY INSTALL_RPATH "$ORIGIN/ssdc")
endif()

set_target_properties(ssdc_runtime PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS ssdc_runtime EXPORT ssdcTargets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/ssdc TYPE INCLUDE)

if(TARGET ssdc-generate)
  file(RELATIVE_PATH libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  set_property(TARGET ssdc-generate APPEND PROPERTY INSTALL_RPATH "$ORIGIN/${libraries}")
  set_target_properties(ssdc-generate PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS ssdc-generate)
endif()

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/ssdc)
configure_file(${CMAKE_CURRENT_LIST_DIR}/ssdcConfig.cmake.in ssdcConfig.cmake @ONLY)
write_basic_package_version_file(ssdcConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(EXPORT ssdcTargets NAMESPACE ssdc:: DESTINATION ${package})
install(FILES
  ${PROJECT_BINARY_DIR}/ssdcConfig.cmake
  ${PROJECT_BINARY_DIR}/ssdcConfigVersion.cmake
  ${CMAKE_CURRENT_LIST_DIR}/ssdcImportSdk.cmake
  DESTINATION ${package})
include(${CMAKE_CURRENT_LIST_DIR}/pkg_config.cmake)
