if(NOT GW_HAVE_FORTRAN)
  return()
endif()
gw_use_fortran_warnings()

add_executable(test_fortran calls.f90)
target_link_libraries(test_fortran PRIVATE gradweave::fortran)
set_target_properties(test_fortran PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
if(GRADWEAVE_SANITIZE)
  # An unallocated array is an absent argument. gfortran takes its address in a way that UBSan flags.
  target_compile_options(test_fortran PRIVATE -fno-sanitize=null)
endif()
gw_mpi_test(fortran 3 $<TARGET_FILE:test_fortran>)

if(CMAKE_Fortran_COMPILER_ID STREQUAL "GNU")
  add_test(NAME fortran_needs_target COMMAND ${MPI_Fortran_COMPILER} -fsyntax-only
    -I$<TARGET_PROPERTY:gradweave_fortran,Fortran_MODULE_DIRECTORY>
    ${CMAKE_CURRENT_SOURCE_DIR}/rejected.f90)
  set_tests_properties(fortran_needs_target PROPERTIES ENVIRONMENT LC_ALL=C
    PASS_REGULAR_EXPRESSION "no specific function for the generic|must be a pointer or a valid target")
endif()

# As in tests/install, whose moved install these use.
if(GRADWEAVE_SANITIZE OR IS_ABSOLUTE "${CMAKE_INSTALL_LIBDIR}")
  return()
endif()
set(outside ${PROJECT_BINARY_DIR}/tests/install/outside)
add_test(NAME install_fortran
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/outside ${outside} ${MPI_Fortran_COMPILER})
set_tests_properties(install_fortran PROPERTIES
  FIXTURES_REQUIRED installed FIXTURES_SETUP fortran_consumers TIMEOUT 120)
foreach(program pkg-config cmake)
  string(REPLACE - _ name install_fortran_${program})
  gw_mpi_test(${name} 2 ${outside}/fortran/${program})
  set_tests_properties(${name} PROPERTIES FIXTURES_REQUIRED "installed;fortran_consumers"
    PASS_REGULAR_EXPRESSION "mean squared error 0\\.0000")
endforeach()
