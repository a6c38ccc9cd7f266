# With clang and -DGRADWEAVE_SANITIZE=fuzzer-no-link,address the targets are libFuzzer programs.
if(GRADWEAVE_SANITIZE MATCHES fuzzer)
  add_link_options(-fsanitize=fuzzer)
  set(driver "")
else()
  set(driver mutate.c)
endif()
gw_test_program(fuzz_options SOURCES options.c ${driver} LIBRARIES gw_base)
gw_test_program(fuzz_checkpoint SOURCES checkpoint.c ${driver} LIBRARIES gw_checkpoint_model)

if(driver)
  add_test(NAME fuzz_options COMMAND fuzz_options 10000 ${CMAKE_CURRENT_SOURCE_DIR}/options.txt)
  set_tests_properties(fuzz_options PROPERTIES TIMEOUT 120)
  gw_mpi_test(fuzz_checkpoint 1 $<TARGET_FILE:fuzz_checkpoint> 1000
              ${PROJECT_SOURCE_DIR}/tests/checkpoint/version1.safetensors)
endif()
