#include "cuda/allocator.h"

#include <stdlib.h>

enum {
    SMALLEST_BLOCK = 4096
};

/* Four sizes to an octave, so that shapes which change a little share their blocks. */
static size_t block_bytes(size_t bytes)
{
    if (bytes <= SMALLEST_BLOCK || bytes > SIZE_MAX / 2)
        return GW_MAX(bytes, (size_t)SMALLEST_BLOCK);
    return gw_round_up(bytes, (size_t)1 << (61 - __builtin_clzll(bytes)));
}

/* With the lock. The smallest idle block that fits, unless more than half of it would be wasted. */
static gw_kept *best_fit(const gw_allocator *a, bool pinned, size_t bytes)
{
    gw_kept *best = NULL;

    for (size_t i = 0; i < a->kept.count; i++) {
        gw_kept *b = &a->kept.at[i];
        if (!b->in_use && b->pinned == pinned && b->bytes >= bytes && b->bytes / 2 <= bytes &&
            (best == NULL || b->bytes < best->bytes))
            best = b;
    }
    return best;
}

/* With the lock. Waits for the GPU, if it frees anything. Returns whether it did. */
static bool free_idle(gw_allocator *a, bool pinned)
{
    const size_t before = a->kept.count;

    a->kept.count = 0;
    for (size_t i = 0; i < before; i++) {
        const gw_kept b = a->kept.at[i];
        if (b.in_use || b.loans > 0 || b.pinned != pinned || a->stalled)
            a->kept.at[a->kept.count++] = b;
        else
            (b.pinned ? gw_cuda.release_pinned : gw_cuda.release)(a->gpu, b.memory);
    }
    return a->kept.count < before;
}

/* With the lock. */
static gw_status take_kept(gw_allocator *a, bool pinned, size_t bytes, void **memory)
{
    gw_kept *idle = best_fit(a, pinned, bytes);
    if (idle != NULL) {
        idle->in_use = true;
        *memory = idle->memory;
        return GW_OK;
    }
    if (!gw_array_reserve(&a->kept, 1))
        return gw_fail_memory("the list of a GPU's memory");

    const gw_status status =
        pinned ? gw_cuda.allocate_pinned(a->gpu, bytes, memory)
               : gw_cuda.allocate(a->gpu, GW_MAX(bytes + GW_SEAL_BYTES, bytes), memory);
    if (status == GW_OK)
        a->kept.at[a->kept.count++] = (gw_kept){*memory, bytes, pinned, .in_use = true};
    return status;
}

static gw_status take(gw_allocator *a, gw_memory_kind kind, size_t bytes, void **memory)
{
    if (kind == GW_MEMORY_PRIVATE && a->pool != NULL)
        return gw_cuda.allocate_pooled(a->gpu, a->pool, a->stream, bytes, memory);
    return take_kept(a, kind == GW_MEMORY_PINNED, bytes, memory);
}

gw_status gw_allocator_take(gw_allocator *allocator, gw_memory_kind kind, size_t bytes,
                            void **memory)
{
    const bool pooled = kind == GW_MEMORY_PRIVATE && allocator->pool != NULL;

    pthread_mutex_lock(&allocator->lock);
    gw_status status = take(allocator, kind, pooled ? bytes : block_bytes(bytes), memory);
    if (status == GW_ERR_MEMORY && (free_idle(allocator, kind == GW_MEMORY_PINNED) || !pooled))
        status = take(allocator, kind, bytes, memory);
    pthread_mutex_unlock(&allocator->lock);
    if (status != GW_OK)
        *memory = NULL;
    return status;
}

/* With the lock. NULL if the pointer is in no kept block. */
static gw_kept *holder(const gw_allocator *a, const void *pointer)
{
    for (size_t i = a->kept.count; i-- > 0;)
        if ((uintptr_t)pointer - (uintptr_t)a->kept.at[i].memory < a->kept.at[i].bytes)
            return &a->kept.at[i];
    return NULL;
}

void gw_allocator_return(gw_allocator *allocator, void *memory)
{
    if (memory == NULL)
        return;
    pthread_mutex_lock(&allocator->lock);
    gw_kept *kept = holder(allocator, memory);
    if (kept != NULL)
        kept->in_use = false;
    else
        gw_cuda.release_pooled(allocator->gpu, allocator->stream, memory);
    pthread_mutex_unlock(&allocator->lock);
}

static bool add_loans(gw_allocator *a, const void *pointer, int loans, gw_kept *block)
{
    pthread_mutex_lock(&a->lock);
    gw_kept *kept = holder(a, pointer);
    if (kept != NULL) {
        kept->loans += loans;
        *block = *kept;
    }
    pthread_mutex_unlock(&a->lock);
    return kept != NULL;
}

bool gw_allocator_lend(gw_allocator *allocator, const void *pointer, gw_kept *block)
{
    return add_loans(allocator, pointer, 1, block);
}

void gw_allocator_end_loan(gw_allocator *allocator, const void *pointer)
{
    add_loans(allocator, pointer, -1, &(gw_kept){0});
}

void gw_allocator_open(gw_allocator *allocator, int gpu, gw_stream stream)
{
    *allocator =
        (gw_allocator){gpu, stream, gw_cuda.open_pool(gpu), .lock = PTHREAD_MUTEX_INITIALIZER};
}

void gw_allocator_close(gw_allocator *allocator)
{
    free_idle(allocator, false);
    free_idle(allocator, true);
    gw_cuda.close_pool(allocator->gpu, allocator->pool);
    free(allocator->kept.at);
}
