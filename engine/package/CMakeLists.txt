# The CMake package and the pkg-config file. Both find the rest relative to themselves.
include(CMakePackageConfigHelpers)

# <gradweave/starpu.h> needs the very StarPU that the library has, which may be in a private folder.
list(TRANSFORM STARPU_INCLUDE_DIRS PREPEND "-isystem " OUTPUT_VARIABLE starpu_includes)
list(TRANSFORM STARPU_LIBRARY_DIRS PREPEND -Wl,-rpath, OUTPUT_VARIABLE starpu_paths)
string(JOIN " " pc_starpu_cflags ${starpu_includes} ${STARPU_CFLAGS_OTHER})
string(JOIN " " pc_starpu_libs ${STARPU_LDFLAGS} ${starpu_paths})

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/gradweave)
configure_file(gradweave-config.cmake.in gradweave-config.cmake @ONLY)
write_basic_package_version_file(gradweave-config-version.cmake COMPATIBILITY SameMajorVersion)
install(EXPORT gradweave-targets NAMESPACE gradweave:: DESTINATION ${package_folder})
install(FILES
  ${CMAKE_CURRENT_BINARY_DIR}/gradweave-config.cmake
  ${CMAKE_CURRENT_BINARY_DIR}/gradweave-config-version.cmake
  DESTINATION ${package_folder})

file(RELATIVE_PATH pc_prefix ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
file(RELATIVE_PATH pc_includedir
  ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})

# Not every MPI has a pkg-config file to require, so its flags are written out.
list(TRANSFORM MPI_C_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE includes)
list(TRANSFORM MPI_C_COMPILE_DEFINITIONS PREPEND -D OUTPUT_VARIABLE definitions)
if(NOT GW_HAVE_MPI)
  set(definitions -DGW_NO_MPI)
endif()
string(JOIN " " pc_mpi_cflags ${includes} ${definitions} ${MPI_C_COMPILE_OPTIONS})
set(flags ${MPI_C_LINK_FLAGS})
foreach(name IN LISTS MPI_C_LIB_NAMES)
  get_filename_component(folder ${MPI_${name}_LIBRARY} DIRECTORY)
  if(NOT folder IN_LIST CMAKE_C_IMPLICIT_LINK_DIRECTORIES)
    list(APPEND flags -L${folder} -Wl,-rpath,${folder})
  endif()
  list(APPEND flags -l${name})
endforeach()
string(JOIN " " pc_mpi_libs ${flags})

configure_file(gradweave.pc.in gradweave.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/gradweave.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
