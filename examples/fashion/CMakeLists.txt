pkg_check_modules(OPENBLAS IMPORTED_TARGET openblas)
find_package(ZLIB)
if(NOT OPENBLAS_FOUND OR NOT ZLIB_FOUND)
  message(STATUS "The trainer needs OpenBLAS and zlib, so it is not built")
  return()
endif()

# The part of the trainer that needs no MPI, which its tests link too.
add_library(example_learning STATIC dataset.c idx.c model.c record.c settings.c shuffle.c)
target_link_libraries(example_learning PUBLIC PkgConfig::OPENBLAS ZLIB::ZLIB m)
target_include_directories(example_learning PUBLIC .)

add_library(example_job STATIC cores.c job.c)
target_link_libraries(example_job PUBLIC example_learning gradweave::gradweave PkgConfig::HWLOC)

add_executable(example_train checkpoint.c main.c report.c train.c)
target_link_libraries(example_train PRIVATE example_job)
set_target_properties(example_train PROPERTIES OUTPUT_NAME train)

add_executable(example_train_plain plain.c)
target_link_libraries(example_train_plain PRIVATE example_learning MPI::MPI_C)
set_target_properties(example_train_plain PROPERTIES OUTPUT_NAME train_plain)
