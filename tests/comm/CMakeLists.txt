gw_mpi_suite(engines RUNS 2:multiple:1 3:multiple:3 4:plain:auto)
gw_mpi_suite(launchers RUNS 1:plain:1)
gw_mpi_suite(timeouts RUNS 2:multiple:1 3:plain:1)
gw_mpi_suite(lifetime RUNS 2:plain:1 2:multiple:1)
