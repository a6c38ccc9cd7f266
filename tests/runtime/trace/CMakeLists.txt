# The layers are linked statically, so that skew.c can stand between them and the clock.
gw_test_program(test_trace SOURCES traces.c reader.c skew.c ${GW_HARNESS} LIBRARIES gw_api)
target_link_options(test_trace PRIVATE LINKER:--wrap=clock_gettime,--wrap=pthread_cond_clockwait)

gw_mpi_test(trace_2_plain 2 $<TARGET_FILE:test_trace> plain)
gw_mpi_test(trace_4_multiple 4 $<TARGET_FILE:test_trace> multiple)
