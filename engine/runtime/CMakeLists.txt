gw_add_layer(gw_runtime)
target_link_libraries(gw_runtime PUBLIC gw_graphs MPI::MPI_C PRIVATE PkgConfig::STARPU)
