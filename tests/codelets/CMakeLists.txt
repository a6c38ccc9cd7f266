gw_test(quantizer SOURCES quantizer.c LIBRARIES gw_codelets gw_test_vectors)
gw_test(kernels SOURCES kernels.c kernel_cases.c LIBRARIES gw_codelets)
gw_test(drive SOURCES drive.c LIBRARIES gw_codelets)
gw_test(drive_noise SOURCES drive_noise.c LIBRARIES gw_codelets)
gw_test(drive_bias SOURCES drive_bias.c LIBRARIES gw_codelets)
gw_test(sparse SOURCES sparse.c LIBRARIES gw_codelets)

# The AVX-512 kernels, compiled so that any x86 processor runs them, against the portable ones.
find_path(SIMDE_INCLUDE_DIR simde/x86/avx512.h)
if(SIMDE_INCLUDE_DIR AND CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64" AND NOT GRADWEAVE_SANITIZE)
  add_library(emulated_avx512 OBJECT ${PROJECT_SOURCE_DIR}/codelets/simd/avx512.c)
  target_include_directories(emulated_avx512 SYSTEM PRIVATE emulation ${SIMDE_INCLUDE_DIR})
  target_compile_definitions(emulated_avx512 PRIVATE gw_isa_avx512=gw_isa_emulated)
  target_compile_options(emulated_avx512 PRIVATE -O0 -ffp-contract=off -Wno-psabi)
  target_link_libraries(emulated_avx512 PRIVATE gw_codelets)
  # Out of the compilation database, where it would be a second entry for the same file.
  set_target_properties(emulated_avx512 PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

  gw_test(kernels_on_avx512 SOURCES emulated.c kernel_cases.c
          LIBRARIES emulated_avx512 gw_codelets)
endif()

find_program(AARCH64_CC aarch64-linux-gnu-gcc)
find_program(AARCH64_EMULATOR NAMES qemu-aarch64 qemu-aarch64-static)
if(AARCH64_CC AND AARCH64_EMULATOR AND NOT GRADWEAVE_SANITIZE)
  gw_test_program(kernel_digests SOURCES kernel_digests.c kernel_cases.c LIBRARIES gw_codelets)
  add_test(NAME kernels_on_neon COMMAND ${CMAKE_COMMAND}
    -DROOT=${PROJECT_SOURCE_DIR} -DCOMPILER=${AARCH64_CC} -DEMULATOR=${AARCH64_EMULATOR}
    -DNATIVE=$<TARGET_FILE:kernel_digests> -P ${CMAKE_CURRENT_SOURCE_DIR}/neon.cmake)
  set_tests_properties(kernels_on_neon PROPERTIES TIMEOUT 300)
endif()

add_subdirectory(codecs)
if(GW_HAVE_CUDA)
  add_subdirectory(cuda)
endif()
