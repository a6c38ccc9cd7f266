gw_test(topology_model SOURCES model.c LIBRARIES gw_topology)
gw_test(topology_assembly SOURCES assembly.c LIBRARIES gw_topology)
gw_test(topology_loading SOURCES loading.c LIBRARIES gw_topology)
gw_test(topology_routes SOURCES routes.c LIBRARIES gw_graphs)

gw_test_program(test_topology_job SOURCES job.c LIBRARIES gw_mpi_harness PkgConfig::HWLOC)
gw_mpi_test(topology_job_2 2 --bind-to none $<TARGET_FILE:test_topology_job> multiple)
gw_mpi_test(topology_job_5 5 --bind-to none $<TARGET_FILE:test_topology_job>)
