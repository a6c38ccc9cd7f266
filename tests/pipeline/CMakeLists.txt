gw_test(pipeline_graphs SOURCES graphs.c toy.c LIBRARIES gw_graphs)
gw_test(pipeline_layout SOURCES layout.c LIBRARIES gw_graphs)
# These model hundreds of machines, and hwloc would load its plugins anew for each.
set_tests_properties(pipeline_graphs pipeline_layout PROPERTIES ENVIRONMENT HWLOC_PLUGINS_PATH=)

gw_test_program(test_pipeline_steps SOURCES steps.c toy.c LIBRARIES gw_mpi_harness)
gw_test_program(test_pipeline_trouble SOURCES trouble.c toy.c LIBRARIES gw_mpi_harness)

# Each job is PROGRAM:RANKS:THREAD_LEVEL:ENGINE_OPTIONS. A made-up host spares each pipeline a probe.
foreach(job steps:1:plain:threads=1 steps:2:multiple:threads=3 steps:3:funneled:threads=1
            steps:4:plain:threads=1 trouble:4:multiple:threads=1 steps:4:ucx:threads=1)
  string(REPLACE ":" ";" parts ${job})
  list(POP_FRONT parts name ranks level options)
  set(test pipeline_${name}_${ranks}_${level})
  gw_mpi_test(${test} ${ranks} $<TARGET_FILE:test_pipeline_${name}> ${level})
  set_property(TEST ${test} APPEND PROPERTY ENVIRONMENT
               GRADWEAVE_OPTIONS=${options},topology=pu:2 HWLOC_PLUGINS_PATH=)
endforeach()

gw_test(pipeline_command SOURCES command.c LIBRARIES cli_shell)
add_dependencies(test_pipeline_command gradweave_cli)

if(TARGET example_train_stages)
  set(expect ${PROJECT_SOURCE_DIR}/tests/examples/expect)
  set(train $<TARGET_FILE:example_train_stages> --data ../examples/plain)
  set(learn ${train} --steps 40 --sync codec=4bit schedule=zero-bubble replicas=2 codec=8bit)

  # Only the first rank reports. Guessing would score 10%.
  gw_mpi_test(pipeline_example_learns 1 ${expect} 0 "test accuracy (99|100)\\...%$" ${learn}
              : ${MPIEXEC_NUMPROC_FLAG} 3 ${expect} 0 ".*" ${learn})
  gw_mpi_test(pipeline_example_refuses 2 ${expect} 1 "more than the model's 3 layers"
              ${train} schedule=interleaved)
  set_tests_properties(pipeline_example_learns pipeline_example_refuses PROPERTIES
                       FIXTURES_REQUIRED samples)
endif()

if(GW_HAVE_CUDA)
  gw_test_program(test_pipeline_device SOURCES cuda/device.c toy.c ${GW_HARNESS}
                  LIBRARIES gw_cuda_standin gw_cuda_emulated gw_api)
  gw_mpi_test(pipeline_device 4 $<TARGET_FILE:test_pipeline_device> funneled)
  set_property(TEST pipeline_device APPEND PROPERTY LABELS cuda)
endif()
