/* A table's memory, which is read at random and so lies on huge pages. */
#ifndef GW_CODELETS_TABLE_MEMORY_H
#define GW_CODELETS_TABLE_MEMORY_H

#include "base/array.h"

#include <stdint.h>

enum {
    GW_CACHE_LINE = 64,
    GW_HUGE_PAGE = 2 << 20,
    /* How many rows a loop fetches ahead of the one that it works on. */
    GW_AHEAD = 24
};

struct gw_store;

/* Memory that the host cannot touch. Wherever a `gw_heap *` is NULL, it means the host's. */
typedef struct gw_heap {
    void *(*allocate)(struct gw_heap *heap, size_t bytes);
    void (*release)(struct gw_heap *heap, void *memory);
    /* Either side may be on the host. */
    void (*copy)(struct gw_heap *heap, void *to, const void *from, size_t bytes);
    /* From any thread. Such copies share a launch. A side on the host must be pinned. */
    void (*queue_copy)(struct gw_heap *heap, void *to, const void *from, size_t bytes);
    /* Waits for the queued copies and kernels. False if they may not have run. */
    bool (*finish)(struct gw_heap *heap);
    /* Empties a store's index, and enters all its records again. */
    void (*refill)(struct gw_heap *heap, const struct gw_store *store);
} gw_heap;

void gw_heap_copy(gw_heap *heap, void *to, const void *from, size_t bytes);

static inline bool gw_heap_finish(gw_heap *heap)
{
    return heap == NULL || heap->finish(heap);
}

/* Blocks of one size, which never move. Set the first two fields and zero the rest. */
typedef struct gw_pages {
    size_t page_bytes;
    gw_heap *heap;
    GW_ARRAY(char *) list;
    char **mirror; /* the list, in the heap */
} gw_pages;

/* New pages are undefined. False, with the pages as they were, if memory runs out. */
bool gw_pages_resize(gw_pages *pages, size_t count);

/* The bytes of `count` pages, with their entries in a list that doubles. */
static inline size_t gw_pages_bytes(const gw_pages *pages, size_t count)
{
    return count * (pages->page_bytes + 2 * sizeof(char *));
}

/* Working space that follows the size of the batches. Zeroed, it is empty. */
typedef struct gw_region {
    gw_heap *heap;
    char *data;
    size_t bytes;
} gw_region;

/* Empties the region, and makes it hold `bytes`. False if memory runs out. */
bool gw_region_reset(gw_region *region, size_t bytes);

typedef struct gw_region_array {
    void *pointer_variable;
    size_t bytes;
} gw_region_array;

/* gw_region_reset() for several arrays, each given as {&pointer, bytes}. Sets the pointers. */
#define gw_region_divide(region, ...) \
    gw_region_lay_out(region, (gw_region_array[]){__VA_ARGS__, {NULL}})
bool gw_region_lay_out(gw_region *region, const gw_region_array *arrays);

void gw_region_free(gw_region *region);

static inline void gw_prefetch(const void *address)
{
    __builtin_prefetch(address);
    /* GCC takes a function that only prefetches to do nothing, and drops the calls to it. */
    __asm__ volatile("");
}

/* Only the start of a long row: the processor follows a stream by itself. */
static inline void gw_prefetch_row(const float *row, size_t dim)
{
    const size_t bytes = GW_MIN(dim * sizeof *row, (size_t)4 * GW_CACHE_LINE);

    for (size_t at = 0; at < bytes; at += GW_CACHE_LINE)
        gw_prefetch((const char *)row + at);
    if (bytes > 0 && ((uintptr_t)row | bytes) % GW_CACHE_LINE != 0)
        gw_prefetch((const char *)row + bytes - 1);
}

#endif
