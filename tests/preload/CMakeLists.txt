# Programs that know nothing of Gradweave, and a test that starts them under `gradweave run`.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

gw_test(preload_run SOURCES run.c LIBRARIES cli_shell)
target_compile_definitions(test_preload_run PRIVATE SHIM_FOLDER="${bin_to_lib}/gradweave")
add_dependencies(test_preload_run gradweave_cli ${preload_targets})
# A codec that would keep a residual.
gw_mpi_test(preload_1bit 2 $<TARGET_FILE:gradweave_cli> run --min-size 16KiB
            --options codec=1bit,feedback=auto $<TARGET_FILE:preload_coded> nothing*)
get_test_property(preload_1bit ENVIRONMENT environment)
set_tests_properties(preload_run PROPERTIES TIMEOUT 300 LABELS mpi ENVIRONMENT "${environment}")

# program(NAME SOURCE [LIBRARY...])
function(program name source)
  add_executable(preload_${name} ${source})
  target_include_directories(preload_${name} PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/engine/include)
  target_link_libraries(preload_${name} PRIVATE ${ARGN})
  set_target_properties(preload_${name} PROPERTIES OUTPUT_NAME ${name})
  add_dependencies(test_preload_run preload_${name})
endfunction()

program(calls calls.c MPI::MPI_C PkgConfig::CMOCKA Threads::Threads)
program(coded coded.c MPI::MPI_C PkgConfig::CMOCKA Threads::Threads m)
program(sum sum.c MPI::MPI_C)
program(sum_with_starpu sum.c MPI::MPI_C PkgConfig::STARPU)
target_compile_definitions(preload_sum_with_starpu PRIVATE WITH_STARPU)

add_library(preload_profiler SHARED profiler.c)
target_link_libraries(preload_profiler PUBLIC MPI::MPI_C)
program(sum_profiled sum.c preload_profiler)

add_library(sum_module MODULE sum.c)
target_link_libraries(sum_module PRIVATE MPI::MPI_C)
program(loader loader.c ${CMAKE_DL_LIBS})
add_dependencies(preload_loader sum_module)

program(late_library late_library.c MPI::MPI_C ${CMAKE_DL_LIBS})
target_compile_definitions(preload_late_library PRIVATE LIBRARY="$<TARGET_FILE:gradweave>")
add_dependencies(preload_late_library gradweave)

add_library(preload_stand_in SHARED stand_in.c)
program(serial stand_in.c preload_stand_in)
target_compile_definitions(preload_serial PRIVATE PROGRAM)

program(static_mpi static.c)
program(static static.c)
target_compile_options(preload_static PRIVATE -O0 -fno-sanitize=all)
target_compile_options(preload_static_mpi PRIVATE -O0)
target_link_options(preload_static PRIVATE -static -fno-sanitize=all)

if(GW_HAVE_FORTRAN)
  gw_use_fortran_warnings()
  program(bindings bindings.f90 MPI::MPI_Fortran)
  # MPICH's older module declares no call that takes a buffer.
  target_compile_options(preload_bindings PRIVATE
    $<$<Fortran_COMPILER_ID:GNU>:-Wno-implicit-interface -Wno-implicit-procedure>)
endif()

# Debian's names for its two MPIs.
if(MPI_C_LIBRARIES MATCHES mpich)
  find_program(MPI_OTHER_COMPILER mpicc.openmpi)
else()
  find_program(MPI_OTHER_COMPILER mpicc.mpich)
endif()
if(MPI_OTHER_COMPILER)
  add_custom_command(OUTPUT sum_on_other_mpi DEPENDS sum.c
    COMMAND ${MPI_OTHER_COMPILER} ${CMAKE_CURRENT_SOURCE_DIR}/sum.c -o sum_on_other_mpi)
  add_custom_target(preload_other_mpi DEPENDS sum_on_other_mpi)
  add_dependencies(test_preload_run preload_other_mpi)
endif()
