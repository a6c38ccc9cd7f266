# The project's options are the C compiler's.
set_property(DIRECTORY PROPERTY COMPILE_OPTIONS "")

file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/codelets/*.cu)
add_library(gw_codelets_cuda STATIC ${sources})
target_link_libraries(gw_codelets_cuda PUBLIC gw_codelets CUDA::cudart)
set_target_properties(gw_codelets_cuda PROPERTIES CUDA_STANDARD 17 CUDA_STANDARD_REQUIRED ON)

# A fused multiply-add rounds differently from the CPU's kernels. A spill only slows a kernel.
target_compile_options(gw_codelets_cuda PRIVATE
  --fmad=false -Xptxas=--warn-on-spills
  -Xcompiler=-Wall,-Wextra,-Wno-missing-field-initializers,-Wno-unknown-pragmas
  "$<$<BOOL:${GRADWEAVE_WERROR}>:--Werror=all-warnings;-Xptxas=--warning-as-error>")
