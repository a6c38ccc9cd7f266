# Declared in every build, so that the linter knows its flags.
add_library(gw_bare_driver SHARED bare/driver.c)
set_target_properties(gw_bare_driver PROPERTIES NO_SONAME ON C_VISIBILITY_PRESET default
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_link_options(gw_bare_driver PRIVATE -Wl,-soname,libcuda.so.1)
gw_test_program(test_cuda_absent SOURCES bare/refusal.c
                LIBRARIES gw_mpi_harness ${CMAKE_DL_LIBS})
target_compile_definitions(test_cuda_absent PRIVATE DRIVER="$<TARGET_FILE:gw_bare_driver>")
add_dependencies(test_cuda_absent gw_bare_driver)

add_test(NAME cuda_refuses_opencl
  COMMAND ${CMAKE_COMMAND} -S ${PROJECT_SOURCE_DIR} -B ${CMAKE_CURRENT_BINARY_DIR}/with_opencl
          "-DCMAKE_C_FLAGS=-DSTARPU_USE_CUDA=1 -DSTARPU_USE_OPENCL=1")
set_tests_properties(cuda_refuses_opencl PROPERTIES PASS_REGULAR_EXPRESSION "--disable-opencl")

if(NOT GW_HAVE_CUDA)
  gw_mpi_test(cuda_absent 2 $<TARGET_FILE:test_cuda_absent>)
  return()
endif()

# It takes the driver's name, in a folder where only the tests look. Linked first, it also hides
# the CUDA runtime's symbols from Gradweave and from StarPU.
add_library(gw_cuda_standin SHARED standin/capture.c standin/devices.c standin/ipc.c
                                   standin/memory.c standin/modules.c standin/streams.c)
set_target_properties(gw_cuda_standin PROPERTIES OUTPUT_NAME cuda SOVERSION 1
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/standin)
target_include_directories(gw_cuda_standin PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/engine)
target_include_directories(gw_cuda_standin SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(gw_cuda_standin PRIVATE Threads::Threads)

# A program that links it has it loaded from the start, so that no real NCCL is looked for.
add_library(gw_nccl_standin SHARED standin/nccl.c)
set_target_properties(gw_nccl_standin PROPERTIES OUTPUT_NAME nccl SOVERSION 2
  C_VISIBILITY_PRESET default LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/standin)
target_link_libraries(gw_nccl_standin PRIVATE gw_cuda_standin MPI::MPI_C)
target_link_options(gw_nccl_standin INTERFACE LINKER:--no-as-needed
                                              LINKER:--wrap=gw_nccl_is_shared)

add_subdirectory(python)

add_library(gw_cuda_cases OBJECT collectives.c gpu.c plans.c streams.c sync.c table.c
                                 ${GW_HARNESS})
target_include_directories(gw_cuda_cases
  PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/engine/include)
target_include_directories(gw_cuda_cases SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(gw_cuda_cases PUBLIC MPI::MPI_C PkgConfig::CMOCKA)

gw_test_program(test_cuda_gpu SOURCES on_gpu.c LIBRARIES gw_cuda_cases gradweave CUDA::cudart)
gw_test_program(test_cuda_emulated SOURCES on_standin.c aware_mpi.c discipline.c faults.c memory.c
                                           stalls.c table_faults.c table_messages.c traces.c
                                           ../trace/reader.c
                LIBRARIES gw_cuda_standin gw_nccl_standin gw_cuda_cases gw_cuda_emulated gw_api)
target_compile_definitions(test_cuda_emulated PRIVATE
  STARPU_HAS_CUDA=$<BOOL:${GW_STARPU_HAS_CUDA}>)
target_link_libraries(test_cuda_emulated PRIVATE PkgConfig::STARPU)
target_sources(test_cuda_emulated PRIVATE peer_access.c)
target_link_options(test_cuda_emulated PRIVATE LINKER:--wrap=starpu_driver_init)
gw_test_program(test_cuda_counts SOURCES counts.c gpu.c
                LIBRARIES gw_cuda_standin gw_cuda_emulated gw_api gw_mpi_harness)

# cuda_job(NAME RANKS PROGRAM argument...)
function(cuda_job name ranks program)
  gw_mpi_test(${name} ${ranks} $<TARGET_FILE:${program}> ${ARGN})
  set_property(TEST ${name} APPEND PROPERTY LABELS cuda)
  set_tests_properties(${name} PROPERTIES SKIP_REGULAR_EXPRESSION "There is no GPU")
endfunction()

cuda_job(cuda_gpu_2_plain 2 test_cuda_gpu plain)
set_property(TEST cuda_gpu_2_plain APPEND PROPERTY ENVIRONMENT
             GRADWEAVE_OPTIONS=gpu_transport=staging)
cuda_job(cuda_gpu_3_multiple 3 test_cuda_gpu multiple)
foreach(run 2:plain:staging 3:multiple:ipc 3:multiple:nccl 2:plain:mpi)
  string(REPLACE ":" ";" parts ${run})
  list(POP_FRONT parts ranks level way)
  cuda_job(cuda_emulated_${way} ${ranks} test_cuda_emulated ${level})
  set_property(TEST cuda_emulated_${way} APPEND PROPERTY ENVIRONMENT
               GRADWEAVE_OPTIONS=gpu_transport=${way})
endforeach()
cuda_job(cuda_counts_8 8 test_cuda_counts multiple)
cuda_job(cuda_emulated_5_relays 5 test_cuda_emulated multiple "*relay*")
