/*
 * NVIDIA's driver, if the process has loaded it. Asking it needs no CUDA in the build, and, unlike
 * asking the CUDA runtime, never makes a context on a GPU that the rank does not use.
 */
#ifndef GW_CUDA_DRIVER_H
#define GW_CUDA_DRIVER_H

#include <stdbool.h>

typedef struct gw_pointer_info {
    int gpu;                       /* -1 for the host's memory, pinned or not */
    bool managed;                  /* the host can reach it too */
    unsigned long long allocation; /* a number; one copy cannot span two, even if they touch */
    bool shareable;                /* through CUDA IPC, as only the memory of cudaMalloc() is */
} gw_pointer_info;

gw_pointer_info gw_driver_locate(const void *pointer);

/* The thread's current context; NULL if it has none, which restoring ignores. */
void *gw_driver_context(void);
void gw_driver_restore(void *context);

/* Loads every kernel that was compiled with this CUfunction. Drivers before CUDA 12.4 cannot. */
void gw_driver_load_module_of(void *function);

#endif
