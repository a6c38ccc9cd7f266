# What `gradweave run` loads into a program; interface.h names the parts.
add_library(gw_run_settings STATIC settings.c)
target_link_libraries(gw_run_settings PUBLIC gw_base)

add_library(gw_preload_server MODULE arrival.c datatypes.c engines.c report.c server.c)
target_link_libraries(gw_preload_server PRIVATE gw_run_settings gw_api PkgConfig::JANSSON)
# Its copy of the layers must not meet a libgradweave of the program's.
target_link_options(gw_preload_server PRIVATE LINKER:--exclude-libs,ALL)

add_library(gw_preload_shim MODULE shim.c)
target_include_directories(gw_preload_shim PRIVATE ${PROJECT_SOURCE_DIR}/engine)
target_compile_definitions(gw_preload_shim PRIVATE GW_MPI_VERSION=${MPI_C_VERSION_MAJOR}
                           GW_SERVER_FILE="$<TARGET_FILE_NAME:gw_preload_server>")
target_link_libraries(gw_preload_shim PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
if(GRADWEAVE_SANITIZE)
  # Shells load it too, and have no sanitizer's runtime.
  target_compile_options(gw_preload_shim PRIVATE -fno-sanitize=all)
  target_link_options(gw_preload_shim PRIVATE -fno-sanitize=all)
endif()
add_dependencies(gw_preload_shim gw_preload_server)

# The command finds them by their path from its own folder, in a build as in an install.
foreach(part shim server)
  set_target_properties(gw_preload_${part} PROPERTIES PREFIX "" OUTPUT_NAME gradweave-${part}
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/${bin_to_lib}/gradweave)
  install(TARGETS gw_preload_${part} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/gradweave)
endforeach()
