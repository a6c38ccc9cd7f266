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

add_library(example_dataset STATIC fashion/dataset.c fashion/idx.c)
target_link_libraries(example_dataset PUBLIC ZLIB::ZLIB)

add_executable(example_train
  fashion/cores.c fashion/main.c fashion/model.c fashion/settings.c fashion/train.c)
target_link_libraries(example_train
  PRIVATE example_dataset gradweave::gradweave PkgConfig::OPENBLAS PkgConfig::HWLOC m)
set_target_properties(example_train PROPERTIES OUTPUT_NAME train)
