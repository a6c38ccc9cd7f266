/* One of the GPU's kernels as the benchmark calls it, and the arrays that it works on. */
#ifndef GW_CLI_CASE_H
#define GW_CLI_CASE_H

#include "codelets/cuda/launchers.h"

typedef enum cli_array {
    CLI_IN,
    CLI_STATE, /* a residual, a velocity or a second operand */
    CLI_OUT,
    CLI_ERRORS,     /* of a codec that keeps them in place of a residual */
    CLI_CODE,       /* of the codec; without one, the values as bf16 */
    CLI_OTHER_CODE, /* for a merge, or of a total */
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
    CLI_RECODE, /* a stripe's owner sums its peers' codes, and codes and decodes the total */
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

#endif
