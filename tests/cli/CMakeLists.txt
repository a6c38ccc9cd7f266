# The command, with a gw_allreduce() that spoils its results.
add_executable(faulty_gradweave faulty.c)
target_link_libraries(faulty_gradweave PRIVATE gw_cli)
target_link_options(faulty_gradweave PRIVATE LINKER:--wrap=gw_allreduce)
set_target_properties(faulty_gradweave PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

gw_mpi_test(cli_bench_all 3 $<TARGET_FILE:gradweave_cli> bench
            --counts 1,5001 --codecs all --algos all --options chunk=4KiB
            --engine-options hosts=2 --repeats 2)
get_test_property(cli_bench_all ENVIRONMENT mpi_environment)

string(COMPARE NOTEQUAL "${GRADWEAVE_SANITIZE}" "" sanitized)
add_library(cli_shell STATIC shell.c)
target_include_directories(cli_shell PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/engine/include)
target_link_libraries(cli_shell PUBLIC PkgConfig::JANSSON PkgConfig::CMOCKA)
target_compile_definitions(cli_shell INTERFACE
  GRADWEAVE="'$<TARGET_FILE:gradweave_cli>' "
  FAULTY_GRADWEAVE="'$<TARGET_FILE:faulty_gradweave>' "
  BUILD_DIR="${PROJECT_BINARY_DIR}"
  MPIRUN="'${MPIEXEC_EXECUTABLE}' ${MPIEXEC_NUMPROC_FLAG} "
  SANITIZED=${sanitized})

# These run the command, some through mpirun, and read what it prints.
foreach(part usage plan bench)
  gw_test(cli_${part} SOURCES ${part}.c LIBRARIES cli_shell)
  add_dependencies(test_cli_${part} gradweave_cli faulty_gradweave)
  set_tests_properties(cli_${part} PROPERTIES TIMEOUT 180 LABELS mpi ENVIRONMENT "${mpi_environment}")
endforeach()
target_link_libraries(test_cli_bench PRIVATE gw_codelets)

add_subdirectory(gpu)
