gw_test_program(test_starpu SOURCES main.c data.c failures.c order.c program.c
                                    ../runtime/trace/reader.c
                LIBRARIES gw_mpi_harness PkgConfig::STARPU PkgConfig::JANSSON)
if(TARGET example_tiled_model)
  target_sources(test_starpu PRIVATE tiled.c)
  target_link_libraries(test_starpu PRIVATE example_tiled_model)
  target_compile_definitions(test_starpu PRIVATE HAS_TILED_MODEL)
endif()

set(homes ${CMAKE_CURRENT_BINARY_DIR}/homes)
add_test(NAME starpu_homes_emptied COMMAND ${CMAKE_COMMAND} -E rm -rf ${homes})
set_tests_properties(starpu_homes_emptied PROPERTIES FIXTURES_SETUP starpu_homes)

# starpu_job(NAME RANKS command...): as on a host where StarPU never ran, with workers that may move.
function(starpu_job name)
  gw_mpi_test(${name} ${ARGN})
  set_tests_properties(${name} PROPERTIES FIXTURES_REQUIRED starpu_homes)
  set_property(TEST ${name} APPEND PROPERTY ENVIRONMENT
               STARPU_HOME=${homes}/${name} STARPU_SILENT=1 STARPU_NCPU=1
               STARPU_NCUDA=0 STARPU_NOPENCL=0 STARPU_WORKERS_NOBIND=1 OPENBLAS_NUM_THREADS=1)
endfunction()

starpu_job(starpu_2_multiple 2 $<TARGET_FILE:test_starpu> multiple)
starpu_job(starpu_3_ucx 3 $<TARGET_FILE:test_starpu> ucx "*on_every_rank*")
starpu_job(starpu_2_funneled 2 $<TARGET_FILE:test_starpu> funneled)

set(expect ${PROJECT_SOURCE_DIR}/tests/examples/expect)
if(TARGET example_tasks)
  # So many that they would race for StarPU's files.
  starpu_job(example_tasks 8 ${expect} 0 "has 4\\.50$" $<TARGET_FILE:example_tasks>)
endif()
if(TARGET example_tiled)
  set(tiled $<TARGET_FILE:example_tiled> 20 128)
  starpu_job(example_tiled 1 ${expect} 0 "step 20: loss 0\\.1" ${tiled}
             : ${MPIEXEC_NUMPROC_FLAG} 1 ${expect} 0 ".*" ${tiled})
endif()
