gw_add_layer(gw_transport)
target_link_libraries(gw_transport PUBLIC gw_base PRIVATE MPI::MPI_C)
