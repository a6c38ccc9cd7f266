gw_test(transport_local SOURCES local.c conformance.c LIBRARIES gw_test_threads)

gw_test_program(test_transport_mpi SOURCES mpi.c conformance.c LIBRARIES gw_transport_mpi)
gw_mpi_test(transport_mpi 3 $<TARGET_FILE:test_transport_mpi>)

gw_test_program(test_transport_shm SOURCES shm.c conformance.c
                LIBRARIES gw_transport gw_transport_mpi)
gw_mpi_test(transport_shm 3 $<TARGET_FILE:test_transport_shm>)

if(UCX_FOUND)
  gw_mpi_suite(same_bits RUNS 3:multiple:1)
  gw_test(transport_ucx SOURCES ucx.c conformance.c ../support/store.c LIBRARIES gw_core)
  target_compile_definitions(test_transport_ucx PRIVATE GW_NO_MPI)
endif()

if(NOT GW_HAVE_CUDA)
  return()
endif()

set(suite conformance.c cuda/rig.c cuda/ways.c ${GW_HARNESS})
gw_test_program(test_transport_gpu SOURCES cuda/on_gpu.c ${suite} LIBRARIES gw_api CUDA::cudart)
gw_test_program(test_transport_emulated
                SOURCES cuda/on_standin.c ../runtime/cuda/aware_mpi.c ${suite}
                LIBRARIES gw_cuda_standin gw_nccl_standin gw_cuda_emulated gw_api)
foreach(name transport_gpu transport_emulated)
  gw_mpi_test(${name} 3 $<TARGET_FILE:test_${name}> multiple)
  set_property(TEST ${name} APPEND PROPERTY LABELS cuda)
  set_tests_properties(${name} PROPERTIES SKIP_REGULAR_EXPRESSION "There is no GPU")
endforeach()
