/* NCCL as a rival in the benchmark. */
#ifndef GW_CLI_NCCL_H
#define GW_CLI_NCCL_H

#include "base/options.h"
#include "cli/gpu.h"

typedef struct cli_nccl {
    struct ncclComm *comm; /* NULL, on all ranks, if NCCL does not take part */
    gw_text absence;       /* and why not */
    int version;           /* such as 22807 */
} cli_nccl;

/* Collective. The benchmark can do without NCCL, so this does not fail. */
void cli_nccl_open(const cli_gpu *gpu, cli_nccl *nccl);
void cli_nccl_close(cli_nccl *nccl);

/* Queues an allreduce of f32 or f64 on the GPU's stream. For a mean, it only sums. */
gw_status cli_nccl_allreduce(const cli_nccl *nccl, const cli_gpu *gpu, const void *in, void *out,
                             size_t count, gw_dtype type, gw_reduction op);

#endif
