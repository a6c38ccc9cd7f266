add_library(bench_training OBJECT training.c)
target_include_directories(bench_training PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(bench_training PUBLIC gradweave::gradweave)

foreach(name overlap stragglers tensors)
  gw_benchmark(${name} SOURCES ${name}.c LIBRARIES bench_training)
endforeach()

# It looks inside the engine, so it links the layers in place of the library.
gw_benchmark(requests SOURCES requests.c training.c LIBRARIES gw_api)
