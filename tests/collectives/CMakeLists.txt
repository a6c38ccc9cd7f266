foreach(name algorithms shapes choice parts)
  gw_test(collectives_${name} SOURCES ${name}.c LIBRARIES gw_test_simulation)
  # These model thousands of machines, and hwloc would load its plugins anew for each.
  set_tests_properties(collectives_${name} PROPERTIES ENVIRONMENT HWLOC_PLUGINS_PATH=)
endforeach()

# The interpreter is internal, so this program links the layers and not the shared library.
gw_test_program(test_collectives_oracle SOURCES oracle.c ../mpi/harness.c
                LIBRARIES gw_api gw_test_simulation)
gw_test_program(test_collectives_blocking SOURCES blocking.c LIBRARIES gw_mpi_harness)
gw_test_program(test_collectives_requests SOURCES requests.c LIBRARIES gw_mpi_harness)

foreach(job oracle:2:multiple oracle:3:plain oracle:4:multiple oracle:5:plain
            blocking:1:plain blocking:2:multiple blocking:5:plain
            requests:2:plain requests:2:multiple requests:3:multiple requests:4:plain)
  string(REPLACE ":" ";" parts ${job})
  list(POP_FRONT parts name ranks level)
  gw_mpi_test(collectives_${name}_${ranks}_${level} ${ranks}
              $<TARGET_FILE:test_collectives_${name}> ${level})
endforeach()
set_property(TEST collectives_blocking_5_plain APPEND PROPERTY ENVIRONMENT GRADWEAVE_OPTIONS=hosts=2)
set_property(TEST collectives_requests_3_multiple APPEND
             PROPERTY ENVIRONMENT GRADWEAVE_OPTIONS=threads=3)
