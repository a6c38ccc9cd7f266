/*
 * Writing to memory that another core has just read, and will read again.
 *
 * If the two cores share a cache, ordinary stores are twice as fast as streaming ones, and if not,
 * half as fast. A virtual machine does not say which holds, and may move its cores, so the copies
 * themselves are timed.
 */
#ifndef GW_TRANSPORT_SHM_COPIER_H
#define GW_TRANSPORT_SHM_COPIER_H

#include <stddef.h>

enum {
    GW_LONG_COPY = 32 << 10 /* shorter ones never stream */
};

/* For one peer. Zeroed, it is ready. */
typedef struct gw_copier {
    unsigned copies;
    double cached, streamed; /* seconds a byte */
} gw_copier;

void gw_copy_to_peer(gw_copier *copier, void *to, const void *from, size_t bytes);

#endif
