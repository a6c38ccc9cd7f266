gw_add_layer(gw_transport device/*.c shm/*.c)
target_link_libraries(gw_transport PUBLIC gw_cuda)

if(GW_HAVE_MPI)
  gw_add_layer(gw_transport_mpi mpi/*.c)
  target_link_libraries(gw_transport_mpi PUBLIC gw_base MPI::MPI_C)
endif()

# No public call reaches it, so the shared library leaves it out.
gw_add_layer(gw_transport_local local/*.c)
target_link_libraries(gw_transport_local PUBLIC gw_base)
