/* The GPU's kernels as the benchmark calls them, each with its twin on the CPU. */
#ifndef GW_CLI_KERNEL_CASES_H
#define GW_CLI_KERNEL_CASES_H

#include "codelets/cuda/launchers.h"

typedef enum cli_array {
    CLI_IN,
    CLI_STATE, /* a residual, a velocity or a second operand */
    CLI_OUT,
    CLI_CODE, /* of the codec; without one, the values as bf16 */
    CLI_ARRAYS
} cli_array;

typedef enum cli_kernel {
    CLI_SUM,
    CLI_DIVIDE,
    CLI_SCALE,
    CLI_ADD,
    CLI_MOMENTUM,
    CLI_NARROW,
    CLI_WIDEN,
    CLI_INSPECT,
    CLI_FILL,
    CLI_COPY,

    /* These take a codec. */
    CLI_ENCODE,
    CLI_DECODE,
    CLI_ACCUMULATE,
    CLI_KERNELS
} cli_kernel;

typedef struct cli_case {
    cli_kernel kernel;
    gw_dtype type;
    size_t count;
    const gw_codec *codec; /* or NULL */
    bool feedback;
} cli_case;

const char *cli_kernel_name(cli_kernel kernel);

size_t cli_case_bytes(const cli_case *c, cli_array array);
bool cli_case_writes(const cli_case *c, cli_array array);

/* The bytes that it must read and write. A kernel that makes several passes moves more. */
size_t cli_case_traffic(const cli_case *c);

/* Returns a cudaError_t. */
int cli_case_launch(const cli_case *c, const gw_cuda_queue *on, void *const at[CLI_ARRAYS]);

/* The same on the CPU. Returns what the GPU's kernel should report. */
int cli_case_run(const cli_case *c, void *const at[CLI_ARRAYS]);

#endif
