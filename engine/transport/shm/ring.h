/* A queue of records in shared memory, from one process to one other. */
#ifndef GW_TRANSPORT_SHM_RING_H
#define GW_TRANSPORT_SHM_RING_H

#include "base/array.h"

#include <stdalign.h>
#include <stdatomic.h>
#include <stdint.h>

enum {
    GW_RING_LINE = 64
};

/* Zeroed, it is empty. The counts are of bytes, and each has a cache line to itself. */
typedef struct gw_ring {
    alignas(2 * GW_RING_LINE) atomic_size_t written;
    alignas(2 * GW_RING_LINE) atomic_size_t read;
    alignas(2 * GW_RING_LINE) char data[];
} gw_ring;

/* One process's end. It looks at the other's count only when the last look no longer suffices. */
typedef struct gw_ring_end {
    gw_ring *ring;
    size_t capacity; /* a power of two */
    size_t own, others;
} gw_ring_end;

/* Room for a record of up to half the capacity, or NULL for now. It is sent by the commit. */
void *gw_ring_reserve(gw_ring_end *writer, size_t bytes);
void gw_ring_commit(gw_ring_end *writer);

/* The oldest record, or NULL. It stays until the pop. */
const void *gw_ring_peek(gw_ring_end *reader);
void gw_ring_pop(gw_ring_end *reader);

#endif
