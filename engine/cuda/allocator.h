/*
 * A GPU's memory, freed without cudaFree() or cudaFreeHost(), which wait for the whole GPU.
 *
 * Most of it comes from a stream-ordered pool. Pinned memory cannot, and other processes cannot map
 * a pool's, so blocks of those two kinds are kept for reuse instead. They go back to the driver
 * when it has no more of their kind, and when the allocator closes, unless they are on loan.
 */
#ifndef GW_CUDA_ALLOCATOR_H
#define GW_CUDA_ALLOCATOR_H

#include "base/array.h"
#include "cuda/gpu.h"

#include <pthread.h>
#include <stdatomic.h>

typedef enum gw_memory_kind {
    GW_MEMORY_PRIVATE,  /* on the GPU, for kernels and copies alone */
    GW_MEMORY_SENDABLE, /* on the GPU */
    GW_MEMORY_PINNED
} gw_memory_kind;

enum {
    GW_SEAL_BYTES = 8 /* after each kept block on the GPU, for whoever lends it */
};

typedef struct gw_kept {
    void *memory;
    size_t bytes;
    bool pinned, in_use;
    int loans; /* to other processes, which may have it mapped */
} gw_kept;

typedef struct gw_allocator {
    int gpu;
    gw_stream stream; /* the owner's; it must never be made to wait */
    gw_pool pool;     /* NULL if the GPU has none; then all blocks are kept */

    atomic_bool stalled; /* a wait for the whole GPU might never end, so kept blocks stay */

    pthread_mutex_t lock;
    GW_ARRAY(gw_kept) kept;
} gw_allocator;

void gw_allocator_open(gw_allocator *allocator, int gpu, gw_stream stream);

/* Blocks that are still in use are lost. */
void gw_allocator_close(gw_allocator *allocator);

/* The memory is undefined, and ready for any stream. */
gw_status gw_allocator_take(gw_allocator *allocator, gw_memory_kind kind, size_t bytes,
                            void **memory);

/* No queued work may use the memory, which can be NULL. */
void gw_allocator_return(gw_allocator *allocator, void *memory);

/* Finds the kept block that holds `pointer`, if any. It is not freed until the loan has ended. */
bool gw_allocator_lend(gw_allocator *allocator, const void *pointer, gw_kept *block);
void gw_allocator_end_loan(gw_allocator *allocator, const void *pointer);

#endif
