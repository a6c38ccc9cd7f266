gw_mpi_suite(control RUNS 2:plain:1 3:multiple:1 3:ucx:1)
gw_mpi_suite(engines RUNS 2:multiple:1 3:multiple:3 4:plain:auto)
gw_mpi_suite(launchers RUNS 1:plain:1)
gw_mpi_suite(timeouts RUNS 2:multiple:1 3:plain:1)
gw_mpi_suite(lifetime RUNS 2:plain:1 2:multiple:1)

# Their ranks are threads. A made-up host spares each engine a survey.
foreach(name attachments faults many_ranks)
  gw_test(comm_${name} SOURCES ${name}.c LIBRARIES gw_api gw_test_threads)
  set_property(TEST comm_${name} PROPERTY ENVIRONMENT ${job_environment}
               GRADWEAVE_OPTIONS=threads=2 HWLOC_SYNTHETIC=pu:2 HWLOC_PLUGINS_PATH=)
endforeach()
