gw_test(transport_local SOURCES local.c conformance.c LIBRARIES gw_test_threads)

gw_test_program(test_transport_mpi SOURCES mpi.c conformance.c LIBRARIES gw_transport MPI::MPI_C)
gw_mpi_test(transport_mpi 3 $<TARGET_FILE:test_transport_mpi>)

gw_test_program(test_transport_shm SOURCES shm.c conformance.c LIBRARIES gw_transport MPI::MPI_C)
gw_mpi_test(transport_shm 3 $<TARGET_FILE:test_transport_shm>)
