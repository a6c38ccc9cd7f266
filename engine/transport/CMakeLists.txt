gw_add_layer(gw_transport device/*.c shm/*.c)
target_link_libraries(gw_transport PUBLIC gw_cuda)

# Only its headers: the library is loaded at first use.
if(UCX_FOUND)
  file(GLOB sources CONFIGURE_DEPENDS ucx/*.c)
  list(FILTER sources EXCLUDE REGEX absent)
  target_sources(gw_transport PRIVATE ${sources})
  target_include_directories(gw_transport SYSTEM PUBLIC ${UCX_INCLUDE_DIRS})
else()
  message(STATUS "Without UCX, so engines need MPI")
  target_sources(gw_transport PRIVATE ucx/absent.c)
endif()

if(GRADWEAVE_BUNDLED)
  set_property(SOURCE ucx/library.c PROPERTY COMPILE_DEFINITIONS GW_BUNDLED)
  add_library(gw_ucx_plugin MODULE ucx/plugin/calls.c)
  set_target_properties(gw_ucx_plugin PROPERTIES PREFIX "" OUTPUT_NAME _ucx_plugin)
  target_link_libraries(gw_ucx_plugin PRIVATE gw_base ucp ucs)
  add_dependencies(gw_transport gw_ucx_plugin)
  install(TARGETS gw_ucx_plugin LIBRARY DESTINATION gradweave COMPONENT python EXCLUDE_FROM_ALL)
endif()

if(GW_HAVE_MPI)
  gw_add_layer(gw_transport_mpi mpi/*.c)
  target_link_libraries(gw_transport_mpi PUBLIC gw_base MPI::MPI_C)
endif()

# No public call reaches it, so the shared library leaves it out.
gw_add_layer(gw_transport_local local/*.c)
target_link_libraries(gw_transport_local PUBLIC gw_base)
