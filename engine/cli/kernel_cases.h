/* The GPU's kernels as the benchmark calls them, each with its twin on the CPU. */
#ifndef GW_CLI_KERNEL_CASES_H
#define GW_CLI_KERNEL_CASES_H

#include "cli/case.h"

const char *cli_kernel_name(cli_kernel kernel);

/* Whether the kernel takes the case's type and codec. */
bool cli_case_exists(const cli_case *c);

size_t cli_case_bytes(const cli_case *c, cli_array array);
size_t cli_case_workspace(const cli_case *c, const gw_cuda_queue *on);
bool cli_case_writes(const cli_case *c, cli_array array);

/* The bytes that it must read and write. A kernel that makes several passes moves more. */
size_t cli_case_traffic(const cli_case *c);

/* Sets, on the host, an input that no earlier case has left. Returns its array, or CLI_ARRAYS. */
cli_array cli_case_stage(const cli_case *c, char *const at[CLI_ARRAYS]);

/* Returns a cudaError_t. */
int cli_case_launch(const cli_case *c, const gw_cuda_queue *on, char *const at[CLI_ARRAYS]);

/* The same on the CPU. Returns what the GPU's kernel should report. */
int cli_case_run(const cli_case *c, char *const at[CLI_ARRAYS]);

/* Whether bytes of an array that the GPU has written are as good as the CPU's. */
bool cli_case_agrees(const cli_case *c, cli_array array, const void *gpus, const void *cpus,
                     size_t bytes);

#endif
