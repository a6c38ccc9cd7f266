# The network and its data are those of ../fashion, which says so if it cannot be built.
if(TARGET example_job)
  add_executable(example_train_stages flags.c main.c passes.c)
  target_link_libraries(example_train_stages PRIVATE example_job)
  set_target_properties(example_train_stages PROPERTIES OUTPUT_NAME train_stages)
endif()
