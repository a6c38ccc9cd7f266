# Sets GW_STARPU_HAS_CUDA and GW_HAVE_CUDA, and enables the language if the latter is true.
include(CheckLanguage)
include(CheckSymbolExists)

set(CMAKE_REQUIRED_INCLUDES ${STARPU_INCLUDE_DIRS})
check_symbol_exists(STARPU_USE_CUDA starpu_config.h GW_STARPU_HAS_CUDA)
check_symbol_exists(STARPU_USE_OPENCL starpu_config.h GW_STARPU_HAS_OPENCL)
unset(CMAKE_REQUIRED_INCLUDES)
# If the application has listed an OpenCL device of the CPU, such a StarPU measures the buses anew.
if(GW_STARPU_HAS_CUDA AND GW_STARPU_HAS_OPENCL)
  message(FATAL_ERROR "This StarPU has both CUDA and OpenCL, so it may reset the GPUs when it "
    "starts, and destroy the application's buffers. Configure it with --disable-opencl, or let "
    "./run build --cuda build one.")
endif()

set(GW_HAVE_CUDA ${GRADWEAVE_CUDA})
if(GRADWEAVE_CUDA STREQUAL "AUTO")
  set(GW_HAVE_CUDA OFF)
  if(GW_STARPU_HAS_CUDA)
    check_language(CUDA)
    if(CMAKE_CUDA_COMPILER)
      set(GW_HAVE_CUDA ON)
    endif()
  endif()
endif()

if(GW_HAVE_CUDA)
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    # The second comes with PTX too, which the driver compiles for later GPUs.
    set(CMAKE_CUDA_ARCHITECTURES 80-real 90)
  endif()
  # The one that StarPU and the application use.
  set(CMAKE_CUDA_RUNTIME_LIBRARY Shared)
  set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
  enable_language(CUDA)
  if(GRADWEAVE_TESTS)
    enable_language(CXX) # They run the kernels on the CPU too.
  endif()
endif()
if(GW_HAVE_CUDA OR GW_STARPU_HAS_CUDA)
  find_package(CUDAToolkit REQUIRED)
endif()
message(STATUS "GPU buffers (CUDA): ${GW_HAVE_CUDA}")
