# gw_benchmark(NAME SOURCES file... LIBRARIES target...): the program tests/bench_NAME.
function(gw_benchmark name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  add_executable(bench_${name} ${arg_SOURCES})
  target_include_directories(bench_${name} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(bench_${name} PRIVATE ${arg_LIBRARIES} m)
  set_target_properties(bench_${name} PROPERTIES
                        RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
endfunction()

gw_benchmark(kernels SOURCES kernels.c LIBRARIES gw_codelets)
gw_benchmark(collectives SOURCES collectives.c sync/training.c LIBRARIES gw_api)
gw_benchmark(transports SOURCES transports.c sync/training.c ../support/store.c LIBRARIES gw_api)
gw_benchmark(unmodified SOURCES unmodified.c LIBRARIES MPI::MPI_C ${CMAKE_DL_LIBS})
if(TARGET example_tiled_model)
  gw_benchmark(starpu SOURCES starpu.c LIBRARIES example_tiled_model)
endif()
gw_add_subdirectories()
