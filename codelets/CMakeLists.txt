# A file named for an instruction set is built only for that set's processors, with its flags.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
set(for_x86 "(avx2|avx512|f16c)\\.c$")
set(for_arm "neon\\.c$")
if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(FILTER sources EXCLUDE REGEX ${for_x86})
endif()
if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  list(FILTER sources EXCLUDE REGEX ${for_arm})
endif()
set(avx2_flags -mavx2 -mfma)
set(f16c_flags -mavx2 -mf16c)
set(avx512_flags -mavx512f -mavx512bw -mavx512dq -mavx512vl)
foreach(source IN LISTS sources)
  if(source MATCHES ${for_x86})
    set_source_files_properties(${source} PROPERTIES COMPILE_OPTIONS "${${CMAKE_MATCH_1}_flags}")
  endif()
endforeach()

add_library(gw_codelets STATIC ${sources})
target_link_libraries(gw_codelets PUBLIC gw_base)
target_include_directories(gw_codelets SYSTEM PUBLIC ${RANDOM123_INCLUDE_DIR})

# A fused multiply-add rounds differently, and every instruction set must give the same bits.
target_compile_options(gw_codelets PRIVATE -ffp-contract=off -fno-fast-math -fno-math-errno
  -fno-trapping-math)
