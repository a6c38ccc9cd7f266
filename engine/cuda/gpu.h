/*
 * All that the engine asks of CUDA. A build without CUDA has an empty table, and no gw_device.
 *
 * A call takes the GPU's ordinal and leaves the thread's current one as it was. Only
 * load_kernels(), release(), release_pinned() and unmap_memory() may wait for the whole GPU.
 */
#ifndef GW_CUDA_GPU_H
#define GW_CUDA_GPU_H

#include "base/error.h"
#include "graphs/compile/call.h"

typedef struct CUstream_st *gw_stream;
typedef struct CUevent_st *gw_event;
typedef struct CUmemPoolHandle_st *gw_pool;

/* A cudaIpcMemHandle_t. */
typedef struct gw_ipc_handle {
    char bytes[64];
} gw_ipc_handle;

typedef struct gw_gpu_calls {
    /* These two make no context. */
    int (*count)(void);
    uint64_t (*identity)(int gpu); /* the same in every process, and never 0 */

    /* Whether the GPU has this PCI address. */
    bool (*is_at)(int gpu, const char *bus);

    /* The calling thread's GPU. */
    gw_status (*current)(int *gpu);

    /* Makes the GPU current. `*previous` is for gw_driver_restore(), whatever this returns. */
    gw_status (*enter)(int gpu, void **previous);

    /* Makes the GPU current for good, on a thread that must not disturb a CUDA graph's capture. */
    gw_status (*reside)(int gpu);

    /* Loads the kernels now, since loading one at its first launch may wait for the GPU. */
    void (*load_kernels)(int gpu);

    gw_status (*allocate)(int gpu, size_t bytes, void **memory);
    void (*release)(int gpu, void *memory);
    /* Host memory that copies and kernels can reach. */
    gw_status (*allocate_pinned)(int gpu, size_t bytes, void **memory);
    void (*release_pinned)(int gpu, void *memory);

    /* CUDA IPC, for the start of what allocate() gave. A refusal is false or NULL, and no error. */
    bool (*export_memory)(int gpu, void *memory, gw_ipc_handle *handle);
    void *(*map_memory)(int gpu, const gw_ipc_handle *handle);
    void (*unmap_memory)(int gpu, void *memory);

    /* NULL if the GPU has no stream-ordered memory. Taking and returning it wait for `stream`. */
    gw_pool (*open_pool)(int gpu);
    void (*close_pool)(int gpu, gw_pool pool);
    gw_status (*allocate_pooled)(int gpu, gw_pool pool, gw_stream stream, size_t bytes,
                                 void **memory);
    void (*release_pooled)(int gpu, gw_stream stream, void *memory);

    gw_status (*open_stream)(int gpu, gw_stream *stream);
    void (*close_stream)(int gpu, gw_stream stream);
    gw_status (*copy)(int gpu, gw_stream stream, void *to, const void *from, size_t bytes);
    gw_status (*zero)(int gpu, gw_stream stream, void *memory, size_t bytes);
    /* Has no timeout, so it is only for a stream that cannot stall. */
    gw_status (*finish)(int gpu, gw_stream stream);

    /* Makes the event if it is NULL. */
    gw_status (*record)(int gpu, gw_stream stream, gw_event *event);
    gw_status (*follow)(int gpu, gw_stream stream, gw_event event);
    gw_status (*query)(int gpu, gw_event event, bool *passed);
    void (*close_event)(int gpu, gw_event event);

    /* For traces; neither reports an error. A new event that keeps its time, or NULL. */
    gw_event (*stamp)(int gpu, gw_stream stream);
    bool (*elapsed)(int gpu, gw_event from, gw_event to, double *seconds);

    /* The status for a launcher's result. */
    gw_status (*check)(int gpu, int result, const char *what);
    const struct gw_launchers *launchers;
    const struct gw_table_launchers *table_launchers;
} gw_gpu_calls;

extern const gw_gpu_calls gw_cuda;

#endif
