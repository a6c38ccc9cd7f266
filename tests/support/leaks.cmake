# Sets leak_environment, under which an MPI job's leaks are Gradweave's own.
if(GRADWEAVE_SANITIZE MATCHES "address|leak")
  if(NOT TARGET gw_keep_modules)
    # mpirun loads it too, so it must not bring the sanitizers along.
    add_library(gw_keep_modules MODULE ${CMAKE_CURRENT_LIST_DIR}/keep_modules.c)
    set_target_properties(gw_keep_modules PROPERTIES COMPILE_OPTIONS "" LINK_OPTIONS "")
  endif()
  set(leak_environment
    LD_PRELOAD=$<TARGET_FILE:gw_keep_modules> ASAN_OPTIONS=verify_asan_link_order=0
    LSAN_OPTIONS=print_suppressions=0:suppressions=${CMAKE_CURRENT_LIST_DIR}/leaks.supp)
endif()
