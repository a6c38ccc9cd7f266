/* The faults that a test can plant in the emulated command. */
#ifndef GW_TESTS_CLI_GPU_CUDA_FAULTS_H
#define GW_TESTS_CLI_GPU_CUDA_FAULTS_H

#include <stdbool.h>

/* Whether $FAULT asks for this one. */
bool is_fault(const char *name);

#endif
