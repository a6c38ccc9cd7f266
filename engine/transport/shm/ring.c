#include "transport/shm/ring.h"

/* A record never wraps around. Where it would, a frame of no bytes says to go on at the start. */
typedef struct frame {
    size_t bytes; /* of whole cache lines */
    char record[];
} frame;

static size_t offset_of(const gw_ring_end *end)
{
    return end->own & (end->capacity - 1);
}

static frame *frame_at(const gw_ring_end *end)
{
    return (frame *)(end->ring->data + offset_of(end));
}

void *gw_ring_reserve(gw_ring_end *writer, size_t bytes)
{
    const size_t framed = gw_round_up(sizeof(frame) + bytes, GW_RING_LINE);
    const size_t left = writer->capacity - offset_of(writer);
    const size_t skipped = framed > left ? left : 0;
    const size_t end = writer->own + skipped + framed;

    if (end > writer->others + writer->capacity)
        writer->others = atomic_load_explicit(&writer->ring->read, memory_order_acquire);
    if (end > writer->others + writer->capacity)
        return NULL;
    if (skipped > 0)
        frame_at(writer)->bytes = 0;
    writer->own += skipped;
    frame_at(writer)->bytes = framed;
    return frame_at(writer)->record;
}

void gw_ring_commit(gw_ring_end *writer)
{
    writer->own += frame_at(writer)->bytes;
    atomic_store_explicit(&writer->ring->written, writer->own, memory_order_release);
}

const void *gw_ring_peek(gw_ring_end *reader)
{
    if (reader->own == reader->others)
        reader->others = atomic_load_explicit(&reader->ring->written, memory_order_acquire);
    if (reader->own == reader->others)
        return NULL;
    if (frame_at(reader)->bytes == 0)
        reader->own += reader->capacity - offset_of(reader);
    return frame_at(reader)->record;
}

void gw_ring_pop(gw_ring_end *reader)
{
    reader->own += frame_at(reader)->bytes;
    atomic_store_explicit(&reader->ring->read, reader->own, memory_order_release);
}
