/* The GPU's kernels as the benchmark calls them, each with its twin on the CPU. */
#ifndef GW_CLI_KERNEL_CASES_H
#define GW_CLI_KERNEL_CASES_H

#include "codelets/cuda/launchers.h"

typedef enum cli_array {
    CLI_IN,
    CLI_STATE, /* a residual, a velocity or a second operand */
    CLI_OUT,
    CLI_CODE,       /* of the codec; without one, the values as bf16 */
    CLI_OTHER_CODE, /* for a merge */
    CLI_SUMS,       /* a gw_squares */

    /* A table's. Its rows are in CLI_IN by place, and in CLI_STATE and CLI_OUT by key. */
    CLI_BATCH,
    CLI_KEYS, /* the batch's distinct ones */
    CLI_STARTS,
    CLI_PLACES,
    CLI_ROW_STATE,
    CLI_SLOTS,
    CLI_INDEX,
    CLI_RECORDS,
    CLI_TALLY,

    CLI_ADDRESSES, /* of these arrays on the GPU */
    CLI_ARRAYS
} cli_array;

/* In the order in which they run: a case may need what those before it have left. */
typedef enum cli_kernel {
    CLI_SUM,
    CLI_DIVIDE,
    CLI_SCALE,
    CLI_ADD,
    CLI_MOMENTUM,
    CLI_NARROW,
    CLI_WIDEN,
    CLI_SQUARES,
    CLI_INSPECT,
    CLI_SPOIL,
    CLI_FILL,
    CLI_COPY,

    /* These take a codec. */
    CLI_ENCODE,
    CLI_DECODE,
    CLI_ACCUMULATE,
    CLI_MERGE,
    CLI_INSPECT_CODE,

    CLI_TABLE_SPLIT,
    CLI_TABLE_MERGE,
    CLI_TABLE_SCATTER,
    CLI_TABLE_ENCODE,
    CLI_TABLE_DECODE,
    CLI_TABLE_SGD,
    CLI_TABLE_ADAGRAD,
    CLI_TABLE_ADD,
    CLI_TABLE_FIND,
    CLI_TABLE_PUT,
    CLI_TABLE_FETCH,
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
