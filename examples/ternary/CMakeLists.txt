add_executable(example_ternary main.c ternary.c)
target_link_libraries(example_ternary PRIVATE gradweave::gradweave m)
set_target_properties(example_ternary PROPERTIES OUTPUT_NAME own_codec)
