gw_add_layer(gw_transport device/*.c mpi/*.c shm/*.c)
target_link_libraries(gw_transport PUBLIC gw_cuda PRIVATE MPI::MPI_C)

# No public call reaches it, so the shared library leaves it out.
gw_add_layer(gw_transport_local local/*.c)
target_link_libraries(gw_transport_local PUBLIC gw_base)
