gw_test_program(test_sync SOURCES main.c fixture.c steps.c staleness.c residuals.c refusals.c
                                  stalls.c codecs.c properties.c memory.c one_tensor.c ranges.c
                                  deliveries.c carries.c settings.c lookahead.c replica.c local.c
                                  scatter.c
                LIBRARIES gw_mpi_harness Threads::Threads)
if(GRADWEAVE_SANITIZE MATCHES "address|thread")
  target_compile_definitions(test_sync PRIVATE SANITIZER_OWNS_MALLOC)
endif()

# Each job is RANKS:THREAD_LEVEL:ENGINE_OPTIONS:TESTS. Above 8 ranks an agreement takes two rounds.
foreach(job 1:plain:threads=1:* 2:multiple:threads=3:* 3:funneled:threads=1:*
            3:ucx:threads=1:random_* 4:multiple:hosts=2:random_* 10:plain:threads=1:*weight*)
  string(REPLACE ":" ";" parts ${job})
  list(POP_FRONT parts ranks level options pattern)
  set(test sync_${ranks}_${level})
  gw_mpi_test(${test} ${ranks} $<TARGET_FILE:test_sync> ${level} ${pattern})
  set_property(TEST ${test} APPEND PROPERTY ENVIRONMENT GRADWEAVE_OPTIONS=${options})
endforeach()
