add_executable(example_tasks tasks.c)
target_link_libraries(example_tasks PRIVATE gradweave::gradweave PkgConfig::STARPU)
set_target_properties(example_tasks PROPERTIES OUTPUT_NAME tasks)

pkg_check_modules(OPENBLAS IMPORTED_TARGET openblas)
if(NOT OPENBLAS_FOUND)
  message(STATUS "The tiled model needs OpenBLAS, so it is not built")
  return()
endif()

# Its test and its benchmark link the model too.
add_library(example_tiled_model STATIC kernels.c model.c)
target_link_libraries(example_tiled_model
  PUBLIC gradweave::gradweave PkgConfig::STARPU PRIVATE PkgConfig::OPENBLAS m)
target_include_directories(example_tiled_model PUBLIC .)

add_executable(example_tiled main.c)
target_link_libraries(example_tiled PRIVATE example_tiled_model)
set_target_properties(example_tiled PROPERTIES OUTPUT_NAME tiled)
