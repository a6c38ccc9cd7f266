option(GRADWEAVE_SLOW_TESTS "Also run the tests that need minutes or 10 GiB of memory" OFF)

set(registered registered.c ${PROJECT_SOURCE_DIR}/examples/ternary/ternary.c)
add_library(gw_test_codecs OBJECT ${registered})
target_link_libraries(gw_test_codecs PUBLIC gw_base PkgConfig::CMOCKA)

foreach(name conformance halves exchanges refusals shapes)
  gw_test(codecs_${name} SOURCES ${name}.c LIBRARIES gw_test_codecs gw_test_simulation)
  set_tests_properties(codecs_${name} PROPERTIES ENVIRONMENT HWLOC_PLUGINS_PATH=)
endforeach()

# The interpreter is internal, so this program links the layers and not the shared library.
gw_test_program(test_codecs_job SOURCES job.c ${GW_HARNESS}
                LIBRARIES gw_test_codecs gw_api gw_test_simulation)
gw_mpi_test(codecs_job 3 $<TARGET_FILE:test_codecs_job> multiple)

if(TARGET example_ternary)
  gw_mpi_test(example_ternary 2 ${PROJECT_SOURCE_DIR}/tests/examples/expect 0
              "off by [2-7].%, but 3 arrives as (2.9|3.0|3.1) " $<TARGET_FILE:example_ternary>)
endif()

gw_test_program(test_codecs_huge SOURCES huge.c LIBRARIES gw_mpi_harness)
if(GRADWEAVE_SLOW_TESTS)
  gw_mpi_test(codecs_huge 2 $<TARGET_FILE:test_codecs_huge>)
  set_tests_properties(codecs_huge PROPERTIES TIMEOUT 900 LABELS "mpi;slow" RUN_SERIAL ON)
endif()
