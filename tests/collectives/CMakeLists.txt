gw_mpi_suite(allreduce RUNS 1:plain:auto 2:multiple:3 3:plain:1 4:funneled:3 5:multiple:1)
gw_mpi_suite(numbers RUNS 3:plain:1)
gw_mpi_suite(integers RUNS 3:plain:1)
gw_mpi_suite(options RUNS 2:multiple:1)
gw_mpi_suite(refusals RUNS 2:multiple:1 5:plain:1)
gw_mpi_suite(vectors RUNS 5:plain:1 LIBRARIES gw_test_vectors)
gw_mpi_suite(memory RUNS 2:plain:1)
string(COMPARE NOTEQUAL "${GRADWEAVE_SANITIZE}" "" sanitized)
target_compile_definitions(test_collectives_memory PRIVATE SANITIZED=${sanitized})

# The interpreter is internal, so this program links the layers and not the shared library.
gw_test_program(test_collectives_oracle SOURCES oracle.c ${GW_HARNESS}
                LIBRARIES gw_api gw_test_simulation)
gw_test_program(test_collectives_blocking SOURCES blocking.c LIBRARIES gw_mpi_harness)
gw_test_program(test_collectives_against_mpi SOURCES against_mpi.c LIBRARIES gw_mpi_harness)
gw_test_program(test_collectives_requests SOURCES requests.c LIBRARIES gw_mpi_harness)

# Each job is PROGRAM:RANKS:THREAD_LEVEL:ENGINE_OPTIONS.
foreach(job oracle:2:multiple:threads=3 oracle:3:plain:threads=1
            oracle:4:multiple:threads=1 oracle:5:plain:threads=1
            blocking:1:plain:threads=1 blocking:2:multiple:threads=3 blocking:5:plain:hosts=2
            against_mpi:1:plain:threads=1 against_mpi:2:multiple:threads=3
            against_mpi:3:plain:hosts=2
            requests:2:plain:threads=1 requests:2:multiple:threads=1
            requests:2:funneled:transport=mpi requests:3:ucx:threads=1
            requests:3:multiple:threads=3 requests:4:plain:hosts=2)
  string(REPLACE ":" ";" parts ${job})
  list(POP_FRONT parts name ranks level options)
  set(test collectives_${name}_${ranks}_${level})
  gw_mpi_test(${test} ${ranks} $<TARGET_FILE:test_collectives_${name}> ${level})
  set_property(TEST ${test} APPEND PROPERTY ENVIRONMENT
               GRADWEAVE_OPTIONS=${options})
endforeach()
