# Installs ssdc.pc. Its paths are relative to itself, so an installation can be moved.
set(pc_folder ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig)
file(RELATIVE_PATH pc_prefix ${pc_folder} ${CMAKE_INSTALL_PREFIX})
string(REGEX REPLACE "/$" "" pc_prefix ${pc_prefix})
file(RELATIVE_PATH pc_libdir ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_LIBDIR})
file(RELATIVE_PATH pc_includedir ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(JOIN ssdc_platforms " " pc_platforms)

# pkgconf joins a -Wl, or -pthread to a neighbour that is no -L or -l, and then fails to escape the
# spaces in their paths. So each stands between those.
if(BUILD_SHARED_LIBS)
  set(pc_libraries "-L\${libdir}" "-Wl,-rpath,\${libdir}" -lssdc)
else()  # there is only the archive, so a program must not need `pkg-config --static`
  set(pc_libraries ssdc ${cxx_libraries} ${CMAKE_DL_LIBS})
  list(TRANSFORM pc_libraries PREPEND -l)
  list(PREPEND pc_libraries -pthread "-L\${libdir}")
endif()
if(ssdc_has_onnxruntime)
  get_filename_component(folder "${SSDC_ONNXRUNTIME_LIBRARY}" DIRECTORY)
  get_target_property(beside ssdc::onnxruntime INTERFACE_LINK_LIBRARIES)
  if(beside)
    list(APPEND pc_libraries ${beside})
  endif()
  list(APPEND pc_libraries "-L${folder}" "-Wl,-rpath,${folder}")
endif()
list(TRANSFORM pc_libraries REPLACE " " "\\\\ ")
list(JOIN pc_libraries " " pc_libraries)

configure_file(${CMAKE_CURRENT_LIST_DIR}/ssdc.pc.in ssdc.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/ssdc.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
