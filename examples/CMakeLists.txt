set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)

foreach(name allreduce ring)
  add_executable(example_${name} ${name}.c)
  target_link_libraries(example_${name} PRIVATE gradweave::gradweave)
  set_target_properties(example_${name} PROPERTIES OUTPUT_NAME ${name})
endforeach()

pkg_check_modules(OPENBLAS IMPORTED_TARGET openblas)
find_package(ZLIB)
if(NOT OPENBLAS_FOUND OR NOT ZLIB_FOUND)
  message(STATUS "The trainer needs OpenBLAS and zlib, so it is not built")
  return()
endif()

# The part of the trainer that needs no MPI, which its tests link too.
add_library(example_learning STATIC fashion/dataset.c fashion/idx.c fashion/model.c fashion/shuffle.c)
target_link_libraries(example_learning PUBLIC PkgConfig::OPENBLAS ZLIB::ZLIB m)

add_executable(example_train fashion/cores.c fashion/main.c fashion/settings.c fashion/train.c)
target_link_libraries(example_train PRIVATE example_learning gradweave::gradweave PkgConfig::HWLOC)
set_target_properties(example_train PROPERTIES OUTPUT_NAME train)
