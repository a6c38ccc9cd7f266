# Builds kernel_digests for AArch64, and requires from it, emulated, the digest of this machine.
set(sources codelets/simd/isa.c codelets/simd/portable.c codelets/simd/neon.c
            tests/codelets/kernel_cases.c tests/codelets/kernel_digests.c)
set(program ${NATIVE}_aarch64)

function(run output)
  execute_process(COMMAND ${ARGN} WORKING_DIRECTORY ${ROOT}
                  RESULT_VARIABLE result OUTPUT_VARIABLE text)
  if(NOT result EQUAL 0)
    message(FATAL_ERROR "${ARGN}: ${result}\n${text}")
  endif()
  set(${output} "${text}" PARENT_SCOPE)
endfunction()

run(log ${COMPILER} -std=c11 -D_GNU_SOURCE -O2 -ffp-contract=off -fno-math-errno -Wall -Wextra
    -static -I. -Iengine -Iengine/include ${sources} -lm -o ${program})
run(native ${NATIVE})
run(emulated ${EMULATOR} ${program})
message("This machine:\n${native}AArch64, emulated:\n${emulated}")

string(REGEX MATCH "^portable ([0-9a-f]+)" line "${native}")
if(NOT emulated STREQUAL "portable ${CMAKE_MATCH_1}\nneon ${CMAKE_MATCH_1}\n")
  message(FATAL_ERROR "The AArch64 kernels give other bits")
endif()
