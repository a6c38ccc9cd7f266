/* What the benchmark asks of CUDA beyond cuda/gpu.h. A build without CUDA has an empty
 * table. */
#ifndef GW_CLI_CUDA_PROBE_H
#define GW_CLI_CUDA_PROBE_H

#include "base/text.h"
#include "cuda/gpu.h"

typedef struct cli_probe_calls {
    /* Fails if the process sees no GPU. */
    gw_status (*count)(int *gpus);
    /* The address tells the GPUs of a host apart, whatever numbers they have in each process. */
    gw_status (*describe)(int gpu, gw_text *name, uint64_t *address);

    /* An event of the current GPU that notes when it passes. */
    gw_status (*open_timer)(int gpu, gw_event *event);
    gw_status (*elapsed)(int gpu, gw_event from, gw_event to, double *seconds);
} cli_probe_calls;

extern const cli_probe_calls cli_probe;

#endif
