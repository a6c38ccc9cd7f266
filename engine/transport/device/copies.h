/*
 * The copies of messages. A GPU has a stream for each direction, which never waits for another.
 * One event covers all the copies that were queued while the last was awaited.
 */
#ifndef GW_TRANSPORT_DEVICE_COPIES_H
#define GW_TRANSPORT_DEVICE_COPIES_H

#include "cuda/gpu.h"
#include "transport/transport.h"

/* In a list. */
typedef struct gw_copy_stream {
    int gpu;
    bool is_for_sends;
    gw_stream stream;
    gw_event event;
    uint64_t queued, recorded, done; /* copies */
    struct gw_copy_stream *next;
} gw_copy_stream;

/* Zeroed, it is done. */
typedef struct gw_copy {
    const gw_copy_stream *stream;
    uint64_t number;
} gw_copy;

static inline bool gw_copy_is_done(gw_copy copy)
{
    return copy.stream == NULL || copy.stream->done >= copy.number;
}

/* Copies a send's data to `other`, or a receive's from it. Adds a stream to the list if need be. */
gw_status gw_copy_start(gw_copy_stream **streams, const gw_message *message, void *other,
                        gw_copy *copy);

gw_status gw_copies_advance(gw_copy_stream *streams);

/* Waits for a moment. Returns whether all copies are done. */
bool gw_copies_drain(gw_copy_stream *streams);

void gw_copies_close(gw_copy_stream *streams);

#endif
