gw_add_layer(gw_transport device/*.c shm/*.c)
target_link_libraries(gw_transport PUBLIC gw_cuda)

# Only its headers: the library is loaded at first use.
if(UCX_FOUND)
  file(GLOB sources CONFIGURE_DEPENDS ucx/*.c)
  list(FILTER sources EXCLUDE REGEX absent)
  target_sources(gw_transport PRIVATE ${sources})
  target_include_directories(gw_transport SYSTEM PUBLIC ${UCX_INCLUDE_DIRS})
else()
  message(STATUS "UCX was not found, so engines need MPI")
  target_sources(gw_transport PRIVATE ucx/absent.c)
endif()

if(GW_HAVE_MPI)
  gw_add_layer(gw_transport_mpi mpi/*.c)
  target_link_libraries(gw_transport_mpi PUBLIC gw_base MPI::MPI_C)
endif()

# No public call reaches it, so the shared library leaves it out.
gw_add_layer(gw_transport_local local/*.c)
target_link_libraries(gw_transport_local PUBLIC gw_base)
