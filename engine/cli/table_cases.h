/* The cases of kernel_cases.h for a table's kernels. Their `count` is of distinct keys. */
#ifndef GW_CLI_TABLE_CASES_H
#define GW_CLI_TABLE_CASES_H

#include "cli/case.h"

enum {
    CLI_TABLE_DIM = 64,
    CLI_TABLE_PLACES = 2 /* of each key in a batch */
};

/* How many keys go with a tensor of so many values. */
size_t cli_table_keys(size_t values);

size_t cli_table_bytes(const cli_case *c, cli_array array);
size_t cli_table_workspace(const cli_case *c, const gw_cuda_queue *on);
void cli_table_list_keys(const cli_case *c, uint64_t *keys);

int cli_table_launch(const cli_case *c, const gw_cuda_queue *on, char *const at[CLI_ARRAYS]);
void cli_table_run(const cli_case *c, char *const at[CLI_ARRAYS]);

/* Undoes CLI_TABLE_ADD on the GPU, which only an empty store can take. Returns a cudaError_t. */
int cli_table_empty(const cli_case *c, const gw_cuda_queue *on, char *const at[CLI_ARRAYS]);

#endif
