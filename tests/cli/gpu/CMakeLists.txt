# gradweave bench --gpu: on the stand-in in a CUDA build, and its refusals in every build.
gw_test_program(test_cuda_bench SOURCES bench.c LIBRARIES cli_shell)
add_dependencies(test_cuda_bench gradweave_cli)
add_test(NAME cuda_bench COMMAND test_cuda_bench)
set_tests_properties(cuda_bench PROPERTIES TIMEOUT 180 LABELS mpi ENVIRONMENT "${mpi_environment}")
if(NOT GW_HAVE_CUDA)
  return()
endif()

# The command on the stand-ins.
add_executable(gradweave_emulated cuda/faulty.c)
target_link_libraries(gradweave_emulated
  PRIVATE gw_cuda_standin gw_nccl_standin gw_cuda_emulated gw_cli)
target_link_options(gradweave_emulated PRIVATE
  LINKER:--wrap=gw_codec_encode,--wrap=gw_values_squares,--wrap=gw_store_add,--wrap=gw_allreduce
  LINKER:--wrap=dlopen)
set_target_properties(gradweave_emulated PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

target_compile_definitions(test_cuda_bench PRIVATE EMULATED="'$<TARGET_FILE:gradweave_emulated>' ")
add_dependencies(test_cuda_bench gradweave_emulated)
