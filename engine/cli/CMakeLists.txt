file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(gw_cli OBJECT ${sources})
target_link_libraries(gw_cli PUBLIC gw_run_settings gw_api PkgConfig::JANSSON ${CMAKE_DL_LIBS})
target_compile_definitions(gw_cli PRIVATE
  GW_SHIM_FROM_COMMAND="${bin_to_lib}/gradweave/$<TARGET_FILE_NAME:gw_preload_shim>")
if(GW_HAVE_CUDA)
  target_sources(gw_cli PRIVATE cuda/probe.c)
  target_include_directories(gw_cli SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
else()
  target_sources(gw_cli PRIVATE cuda/absent.c)
endif()

# The command holds its own copy of the layers, so it runs from wherever it is installed.
add_executable(gradweave_cli)
set_target_properties(gradweave_cli PROPERTIES OUTPUT_NAME gradweave)
target_link_libraries(gradweave_cli PRIVATE gw_cli)
add_dependencies(gradweave_cli gw_preload_shim)
install(TARGETS gradweave_cli RUNTIME DESTINATION ${CMAKE_INSTALL_BINDIR})
