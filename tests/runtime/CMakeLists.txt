gw_mpi_suite(plans RUNS 1:plain:1 2:multiple:3 3:plain:3 5:multiple:1)
gw_mpi_suite(ports RUNS 1:plain:1 2:multiple:3 3:serialized:1)
gw_mpi_suite(plan_failures RUNS 2:multiple:3 4:plain:1)
gw_mpi_suite(guest RUNS 1:plain:1 2:multiple:3)
gw_mpi_suite(cores RUNS 2:plain:1 2:multiple:3)
gw_mpi_suite(host_starpu RUNS 2:plain:1 2:multiple:1 LIBRARIES PkgConfig::STARPU)

add_subdirectory(cuda)
add_subdirectory(trace)
