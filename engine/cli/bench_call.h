/* One allreduce of the workload, by the library or a rival, on the host's memory or the GPU's. */
#ifndef GW_CLI_BENCH_CALL_H
#define GW_CLI_BENCH_CALL_H

#include "cli/bench.h"
#include "cli/workload.h"

typedef struct cli_tensors {
    const cli_sweep *sweep;
    cli_workload workload;
    void *in, *out; /* what the contenders get: the workload's own, or their twins on the GPU */
    void *staging;  /* pinned, for MPI */
} cli_tensors;

/* Collective. Free `tensors` whatever this returns. */
gw_status cli_tensors_make(const cli_sweep *sweep, size_t count, cli_tensors *tensors);
void cli_tensors_free(cli_tensors *tensors);

/* These bring the workload's input to the contenders, and their result back to it. */
gw_status cli_tensors_upload(const cli_tensors *tensors);
gw_status cli_tensors_download(const cli_tensors *tensors);

/* Collective. The result is complete at the return. The library names its plan by `options`. */
gw_status cli_call(const cli_tensors *tensors, cli_runner runner, const char *options);

#endif
