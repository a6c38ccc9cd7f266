gw_mpi_suite(plans RUNS 1:plain:1 2:multiple:3 3:plain:3 5:multiple:1)
gw_mpi_suite(ports RUNS 1:plain:1 2:multiple:3 3:serialized:1)
gw_mpi_suite(plan_failures RUNS 2:multiple:3 4:plain:1)
gw_mpi_suite(memory RUNS 3:plain:1)
string(COMPARE NOTEQUAL "${GRADWEAVE_SANITIZE}" "" sanitized)
target_compile_definitions(test_runtime_memory PRIVATE SANITIZED=${sanitized})
gw_mpi_suite(guest RUNS 1:plain:1 2:multiple:3)
# Debian's MPICH has loaded UCX by then, with settings of its own.
gw_mpi_test(runtime_guest_2_ucx 2 $<TARGET_FILE:test_runtime_guest> ucx an_engine_prints_nothing)
gw_mpi_suite(cores RUNS 2:plain:1 2:multiple:3)
gw_mpi_suite(host_starpu RUNS 2:plain:1 2:multiple:1 LIBRARIES PkgConfig::STARPU)

# Only the layers, and not the shared library, can have their calls wrapped.
gw_test_program(test_runtime_replays SOURCES replays.c ${GW_HARNESS} LIBRARIES gw_api PkgConfig::STARPU)
target_link_options(test_runtime_replays PRIVATE
  LINKER:--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=starpu_task_create)
gw_mpi_test(runtime_replays 2 $<TARGET_FILE:test_runtime_replays> multiple)

add_subdirectory(cuda)
add_subdirectory(trace)
