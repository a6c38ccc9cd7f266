add_executable(bench_kernels kernels.c)
target_link_libraries(bench_kernels PRIVATE gw_codelets)
set_target_properties(bench_kernels PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
