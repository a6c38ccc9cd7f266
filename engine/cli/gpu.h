/* The GPU on which a rank runs the benchmark. */
#ifndef GW_CLI_GPU_H
#define GW_CLI_GPU_H

#include "cli/cuda/probe.h"

typedef struct cli_gpu {
    int ordinal;
    gw_stream stream;
    gw_text name;
    bool emulated; /* it is the tests' stand-in, so no time means anything */
    int in_use;    /* by the whole job; fewer than its ranks if some share one */
} cli_gpu;

/*
 * Collective. Deals the GPUs that the ranks of a host see to them in turn, makes this rank's
 * current, and names its stream to the library. Close `gpu` whatever this returns.
 */
gw_status cli_gpu_open(cli_gpu *gpu);
void cli_gpu_close(cli_gpu *gpu);

/* Leaves `*memory` NULL if it fails. The two that free take NULL. */
gw_status cli_gpu_allocate(const cli_gpu *gpu, size_t bytes, void **memory);
gw_status cli_gpu_allocate_pinned(const cli_gpu *gpu, size_t bytes, void **memory);
void cli_gpu_free(const cli_gpu *gpu, void *memory);
void cli_gpu_free_pinned(const cli_gpu *gpu, void *memory);

/* Copies in either direction, after what the stream holds, and waits. */
gw_status cli_gpu_copy(const cli_gpu *gpu, void *to, const void *from, size_t bytes);

gw_status cli_gpu_finish(const cli_gpu *gpu);

#endif
