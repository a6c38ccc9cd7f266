add_library(gw_codelets STATIC codec.c isa.c portable.c values.c)
file(GLOB table_sources CONFIGURE_DEPENDS table*.c)
target_sources(gw_codelets PRIVATE ${table_sources})
target_link_libraries(gw_codelets PUBLIC gw_base)

# A fused multiply-add rounds differently, and every instruction set must give the same bits.
target_compile_options(gw_codelets PRIVATE -ffp-contract=off -fno-fast-math -fno-math-errno)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  target_sources(gw_codelets PRIVATE avx2.c avx512.c)
  set_source_files_properties(avx2.c PROPERTIES COMPILE_OPTIONS -mavx2)
  set_source_files_properties(avx512.c PROPERTIES
    COMPILE_OPTIONS "-mavx512f;-mavx512bw;-mavx512dq;-mavx512vl")
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  target_sources(gw_codelets PRIVATE neon.c)
endif()
