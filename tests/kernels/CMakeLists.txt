gw_test(drive SOURCES drive.c LIBRARIES gw_codelets)
gw_test(drive_bias SOURCES drive_bias.c LIBRARIES gw_codelets)
gw_test(sparse SOURCES sparse.c LIBRARIES gw_codelets)

# The AVX-512 kernels, compiled so that any x86 processor runs them, against the portable ones.
find_path(SIMDE_INCLUDE_DIR simde/x86/avx512.h)
if(SIMDE_INCLUDE_DIR AND CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64" AND NOT GRADWEAVE_SANITIZE)
  add_library(emulated_avx512 OBJECT ${PROJECT_SOURCE_DIR}/codelets/avx512.c)
  target_include_directories(emulated_avx512 SYSTEM PRIVATE emulation ${SIMDE_INCLUDE_DIR})
  target_compile_definitions(emulated_avx512 PRIVATE gw_isa_avx512=gw_isa_emulated)
  target_compile_options(emulated_avx512 PRIVATE -O0 -ffp-contract=off -Wno-psabi)
  target_link_libraries(emulated_avx512 PRIVATE gw_codelets)
  # Out of the compilation database, where it would be a second entry for the same file.
  set_target_properties(emulated_avx512 PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

  gw_test(kernels_on_avx512 SOURCES emulated.c ../unit/kernel_cases.c
          LIBRARIES emulated_avx512 gw_codelets)
endif()
