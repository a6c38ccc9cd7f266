# Users' programs, outside the checkout, against an install that has been moved.
if(GRADWEAVE_SANITIZE OR IS_ABSOLUTE "${CMAKE_INSTALL_LIBDIR}")
  # Plain programs cannot load a sanitized library, and an absolute folder ignores --prefix.
  return()
endif()

# Never built: it gives the linter the flags for the consumer's files, and for Python's plugin.
add_library(consumer_flags OBJECT EXCLUDE_FROM_ALL
            consumer/sum.c ${PROJECT_SOURCE_DIR}/engine/python/native/mpi_plugin.c)
target_link_libraries(consumer_flags PRIVATE gradweave::gradweave)

set(step ${CMAKE_CURRENT_SOURCE_DIR}/step)
set(outside ${CMAKE_CURRENT_BINARY_DIR}/outside)

add_test(NAME install COMMAND ${step} install ${PROJECT_BINARY_DIR})
add_test(NAME install_clean COMMAND ${step} clean)
set_tests_properties(install PROPERTIES FIXTURES_SETUP installed)
set_tests_properties(install_clean PROPERTIES FIXTURES_CLEANUP installed)

foreach(name build headers symbols)
  add_test(NAME install_${name} COMMAND ${step} ${name})
  set_tests_properties(install_${name} PROPERTIES FIXTURES_REQUIRED installed TIMEOUT 120)
endforeach()
set_tests_properties(install_build PROPERTIES FIXTURES_SETUP consumers)

foreach(program pkg-config-c pkg-config-cpp cmake-c cmake-cpp)
  string(REPLACE - _ name install_${program})
  gw_mpi_test(${name} 2 ${outside}/${program})
  set_tests_properties(${name} PROPERTIES FIXTURES_REQUIRED "installed;consumers")
endforeach()

add_test(NAME install_command COMMAND ${outside}/moved/${CMAKE_INSTALL_BINDIR}/gradweave --help)
set_tests_properties(install_command PROPERTIES FIXTURES_REQUIRED installed)
