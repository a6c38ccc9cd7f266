set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)

# Each C file here is a whole program, and each folder a larger one.
file(GLOB programs CONFIGURE_DEPENDS *.c)
foreach(source IN LISTS programs)
  get_filename_component(name ${source} NAME_WE)
  add_executable(example_${name} ${source})
  target_link_libraries(example_${name} PRIVATE gradweave::gradweave m)
  set_target_properties(example_${name} PROPERTIES OUTPUT_NAME ${name})
endforeach()
gw_add_subdirectories()
