/* A fuzz target. Link it with libFuzzer, or with mutate.c. It aborts if a property fails. */
#ifndef GW_TESTS_FUZZ_H
#define GW_TESTS_FUZZ_H

#include <stddef.h>
#include <stdint.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* How many inputs the library took, and refused. A run needs both to mean anything. */
extern size_t fuzz_accepted, fuzz_refused;

#endif
