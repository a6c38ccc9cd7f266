# The kernels are C++ here, which has no use for the C compiler's warnings.
function(gw_compile_as_kernels target)
  get_target_property(options ${target} COMPILE_OPTIONS)
  list(FILTER options EXCLUDE REGEX "^-W(pedantic|shadow|conversion|strict-prototypes)$")
  list(APPEND options -O1 -ffp-contract=off -fno-strict-aliasing -Wno-unknown-pragmas)
  set_target_properties(${target} PROPERTIES COMPILE_OPTIONS "${options}" CXX_STANDARD 17)
endfunction()

add_library(gw_cuda_shim STATIC shim/threads.cpp)
gw_compile_as_kernels(gw_cuda_shim)
target_include_directories(gw_cuda_shim PUBLIC shim)
target_link_libraries(gw_cuda_shim PUBLIC gw_cuda_standin)

# The library's own kernels, compiled for the CPU. They run on the stand-in's streams.
get_target_property(sources gw_codelets_cuda SOURCES)
set_source_files_properties(${sources} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS -xc++)
add_library(gw_cuda_emulated OBJECT ${sources})
gw_compile_as_kernels(gw_cuda_emulated)
if(NOT GRADWEAVE_SANITIZE MATCHES undefined)
  # A GPU faults on a misaligned access, which a CPU would let pass.
  target_compile_options(gw_cuda_emulated PRIVATE
    -fsanitize=alignment -fsanitize-undefined-trap-on-error)
endif()
target_link_libraries(gw_cuda_emulated PUBLIC gw_codelets gw_cuda_standin PRIVATE gw_cuda_shim)

add_library(gw_cuda_kernel_cases OBJECT batches.c codecs.c mirror.c passes.c table.c)
target_include_directories(gw_cuda_kernel_cases SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(gw_cuda_kernel_cases PUBLIC gw_codelets gw_test_vectors)

gw_test(cuda_kernels_gpu SOURCES main.c LIBRARIES gw_cuda_kernel_cases gw_codelets_cuda)
gw_test(cuda_kernels_emulated SOURCES main.c
        LIBRARIES gw_cuda_standin gw_cuda_kernel_cases gw_cuda_emulated)

set_source_files_properties(planted.cu PROPERTIES LANGUAGE CXX COMPILE_OPTIONS -xc++)
gw_test(cuda_shim SOURCES planted.cu LIBRARIES gw_cuda_shim gw_base)
gw_compile_as_kernels(test_cuda_shim)

set_tests_properties(cuda_kernels_gpu cuda_kernels_emulated cuda_shim
  PROPERTIES LABELS cuda SKIP_REGULAR_EXPRESSION "There is no GPU")
