pkg_check_modules(CMOCKA IMPORTED_TARGET cmocka)
if(NOT CMOCKA_FOUND)
  message(STATUS "cmocka was not found, so the tests are not built")
  return()
endif()

# gw_test_program(NAME SOURCES file... [LIBRARIES target...])
function(gw_test_program name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  add_executable(${name} ${arg_SOURCES})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR})
  target_compile_definitions(${name} PRIVATE SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  target_link_libraries(${name} PRIVATE ${arg_LIBRARIES} PkgConfig::CMOCKA m)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
endfunction()

# gw_test(NAME SOURCES file... [LIBRARIES target...]): a test of one process.
function(gw_test name)
  gw_test_program(test_${name} ${ARGN})
  add_test(NAME ${name} COMMAND test_${name})
  set_tests_properties(${name} PROPERTIES TIMEOUT 120)
endfunction()

include(support/preloads.cmake)

# For programs that link the layers. Those that link the shared library take gw_mpi_harness.
set(GW_HARNESS ${CMAKE_CURRENT_SOURCE_DIR}/support/harness.c
               ${CMAKE_CURRENT_SOURCE_DIR}/support/store.c)

# gw_mpi_test(NAME RANKS command...): a job on this host. A failed assertion ends all its ranks.
function(gw_mpi_test name ranks)
  add_test(NAME ${name} COMMAND ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} ${ranks} ${ARGN})
  set(environment
    CMOCKA_TEST_ABORT=1 MPIRUN=${MPIEXEC_EXECUTABLE} ${job_environment}
    # MPICH and then Open MPI stay off the network, and take root and more ranks than cores.
    HYDRA_IFACE=lo UCX_TLS=self,sm
    OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
    OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
    OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader OMPI_MCA_oob_tcp_if_include=lo)
  # Each engine surveys the PCI buses, which in a virtual machine takes most of a short test's time.
  if(NOT name MATCHES "^(topology|example|runtime_guest)_|_gpu")
    list(APPEND environment HWLOC_COMPONENTS=-linux:pci HWLOC_PLUGINS_PATH=)
  endif()
  set_tests_properties(${name} PROPERTIES TIMEOUT 180 LABELS mpi ENVIRONMENT "${environment}")
  if(name MATCHES "_ucx$" AND NOT UCX_FOUND)
    set_tests_properties(${name} PROPERTIES DISABLED ON)
  endif()
endfunction()

# gw_mpi_suite(NAME RUNS ranks:level:threads... [LIBRARIES target...]):
# NAME.c, with a job for each run.
function(gw_mpi_suite name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "RUNS;LIBRARIES")
  get_filename_component(folder ${CMAKE_CURRENT_SOURCE_DIR} NAME)
  gw_test_program(test_${folder}_${name} SOURCES ${name}.c
                  LIBRARIES gw_mpi_harness Threads::Threads ${arg_LIBRARIES})
  foreach(run IN LISTS arg_RUNS)
    string(REPLACE ":" ";" parts ${run})
    list(POP_FRONT parts ranks level threads)
    set(test ${folder}_${name}_${ranks}_${level})
    gw_mpi_test(${test} ${ranks} $<TARGET_FILE:test_${folder}_${name}> ${level})
    set_property(TEST ${test} APPEND PROPERTY ENVIRONMENT
                 GRADWEAVE_OPTIONS=threads=${threads})
  endforeach()
endfunction()

gw_add_subdirectories()
