# Sets job_environment: under it a job's leaks are Gradweave's own, and MPICH shares its cores.

# gw_preload_in_tests(NAME): NAME.c. Launchers load it too, so it must not bring the sanitizers along.
macro(gw_preload_in_tests name)
  add_library(gw_${name} MODULE ${CMAKE_CURRENT_LIST_DIR}/${name}.c)
  set_target_properties(gw_${name} PROPERTIES COMPILE_OPTIONS "" LINK_OPTIONS "")
  target_link_libraries(gw_${name} PRIVATE ${CMAKE_DL_LIBS})
  list(APPEND preloads $<TARGET_FILE:gw_${name}>)
  list(APPEND preload_targets gw_${name})
endmacro()

if(GRADWEAVE_SANITIZE MATCHES "address|leak")
  gw_preload_in_tests(keep_modules)
  set(job_environment ASAN_OPTIONS=verify_asan_link_order=0
    LSAN_OPTIONS=print_suppressions=0:suppressions=${CMAKE_CURRENT_LIST_DIR}/leaks.supp)
endif()
if(MPI_C_LIB_NAMES MATCHES mpich)
  gw_preload_in_tests(yield)
endif()
if(preloads)
  list(JOIN preloads : preloads)
  list(APPEND job_environment LD_PRELOAD=${preloads})
endif()
