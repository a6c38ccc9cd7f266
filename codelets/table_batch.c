#include "codelets/table_batch.h"

#include "codelets/table_key.h"
#include "codelets/table_wire.h"

#include <string.h>

enum {
    CELLS_A_KEY = 3
};

/* What one pass learns of a batch. A key goes by its first place, which is called its head. */
typedef struct census {
    uint32_t *heads;   /* by place */
    uint32_t *earlier; /* by place: how often its key has appeared before */
    uint32_t *repeats; /* by head */
    uint32_t *distinct;
    size_t *places; /* by shard: how many, and later where the next go */
} census;

/*
 * `cells` is a hash table of heads plus one. Whether a key is new is as good as random, so no
 * branch depends on it; and short loops let the processor see far ahead.
 */
static void find_heads(const uint64_t *keys, size_t count, uint32_t *cells, size_t size,
                       uint32_t *heads)
{
    for (size_t i = 0; i < count; i++)
        heads[i] = (uint32_t)((uint32_t)gw_key_hash(keys[i]) * size >> 32);
    for (uint32_t i = 0; i < count; i++) {
        size_t at = heads[i];
        uint32_t head;

        if (i + GW_AHEAD < count)
            gw_prefetch(&cells[heads[i + GW_AHEAD]]);
        /* An empty cell wraps around to more than any place. */
        while (keys[head = GW_MIN(cells[at] - 1, i)] != keys[i])
            at = at + 1 < size ? at + 1 : 0;
        cells[at] = head + 1;
        heads[i] = head;
    }
}

static void tally(gw_batch *batch, census c, const uint64_t *keys, size_t count, size_t shards)
{
    size_t distinct = 0;

    for (uint32_t i = 0; i < count; i++) {
        const uint32_t head = c.heads[i];
        c.repeats[i] = 0;
        c.earlier[i] = c.repeats[head]++;
        c.distinct[distinct] = i;
        distinct += head == i;
    }
    for (size_t n = 0; n < distinct; n++) {
        const size_t shard = gw_key_owner(keys[c.distinct[n]], shards);
        batch->shards[shard]++;
        c.places[shard] += c.repeats[c.distinct[n]];
    }
    batch->count = distinct;
}

/* A counting sort, from the back so that the shards' ends become their starts. */
static void sort(gw_batch *batch, census c, const uint64_t *keys, size_t count, size_t shards)
{
    uint32_t *starts = c.repeats; /* by head */

    for (size_t s = 1; s <= shards; s++) {
        batch->shards[s] += batch->shards[s - 1];
        c.places[s] += c.places[s - 1];
    }
    for (size_t n = batch->count; n-- > 0;) {
        const uint32_t head = c.distinct[n];
        const size_t shard = gw_key_owner(keys[head], shards);
        const size_t k = --batch->shards[shard];
        batch->keys[k] = keys[head];
        batch->starts[k] = starts[head] = (uint32_t)(c.places[shard] -= c.repeats[head]);
    }
    batch->starts[batch->count] = (uint32_t)count;
    for (uint32_t i = 0; i < count; i++)
        batch->places[starts[c.heads[i]] + c.earlier[i]] = i;
    /* So that the passes can look ahead without looking for the end. */
    memset(batch->places + count, 0, GW_AHEAD * sizeof *batch->places);
}

static void *take_zeroed(gw_room *room, size_t bytes)
{
    return memset(gw_room_take(room, bytes), 0, bytes);
}

bool gw_batch_split(gw_batch *batch, const uint64_t *keys, size_t count, size_t shards)
{
    const size_t size = GW_MIN(CELLS_A_KEY * count, UINT32_MAX);
    const size_t key_bytes = count * sizeof(uint64_t);
    const size_t place_bytes = (count + GW_AHEAD) * sizeof(uint32_t);
    const size_t shard_bytes = (shards + 1) * sizeof(size_t);
    gw_room *room = &batch->room;
    census c;

    batch->count = batch->remembered = 0;
    if (!gw_room_reset(room, 10,
                       key_bytes + 6 * place_bytes + 2 * shard_bytes + size * sizeof(uint32_t)))
        return false;
    batch->keys = gw_room_take(room, key_bytes);
    batch->shards = take_zeroed(room, shard_bytes);
    batch->starts = gw_room_take(room, place_bytes);
    batch->places = gw_room_take(room, place_bytes);
    c.heads = gw_room_take(room, place_bytes);
    c.earlier = gw_room_take(room, place_bytes);
    c.repeats = gw_room_take(room, place_bytes);
    c.distinct = gw_room_take(room, place_bytes);
    c.places = take_zeroed(room, shard_bytes);

    find_heads(keys, count, take_zeroed(room, size * sizeof(uint32_t)), size, c.heads);
    tally(batch, c, keys, count, shards);
    sort(batch, c, keys, count, shards);
    return true;
}

/* A push usually has the keys of the pull before it. */
static bool split_again(gw_batch *batch, const uint64_t *keys, size_t count, size_t shards)
{
    const size_t bytes = count * sizeof *keys;

    if (count > 0 && count == batch->remembered && memcmp(keys, batch->memory.data, bytes) == 0)
        return true;
    if (!gw_batch_split(batch, keys, count, shards))
        return false;
    if (count > 0 && gw_room_reset(&batch->memory, 1, bytes)) {
        memcpy(batch->memory.data, keys, bytes);
        batch->remembered = count;
    }
    return true;
}

void gw_batch_free(gw_batch *batch)
{
    gw_room_free(&batch->room);
    gw_room_free(&batch->memory);
    batch->count = batch->remembered = 0;
}

/* The offset of the row at an entry of `places`. */
static size_t visit(const gw_batch *batch, size_t at, size_t dim, const float *rows)
{
    gw_prefetch_row(rows + batch->places[at + GW_AHEAD] * dim, dim);
    return batch->places[at] * dim;
}

static void add(size_t dim, const float *restrict row, float *restrict sum)
{
    for (size_t i = 0; i < dim; i++)
        sum[i] += row[i];
}

void gw_batch_sum(const gw_batch *batch, size_t first, size_t count, size_t dim, const float *rows,
                  float *dense)
{
    for (size_t k = first; k < first + count; k++, dense += dim) {
        memcpy(dense, rows + visit(batch, batch->starts[k], dim, rows), dim * sizeof *dense);
        for (size_t at = batch->starts[k] + 1; at < batch->starts[k + 1]; at++)
            add(dim, rows + visit(batch, at, dim, rows), dense);
    }
}

void gw_batch_last(const gw_batch *batch, size_t first, size_t count, size_t dim, const float *rows,
                   float *dense)
{
    for (size_t k = first; k < first + count; k++, dense += dim)
        memmove(dense, rows + visit(batch, batch->starts[k + 1] - 1, dim, rows),
                dim * sizeof *dense);
}

static void pack(gw_batch *batch, const gw_parcel *p, const float *rows, uint64_t *message)
{
    float *values = (float *)(message + p->count);

    memcpy(message, batch->keys + p->first, p->count * sizeof *message);
    if (p->codec != GW_CODEC_NONE) {
        gw_batch_sum(batch, p->first, p->count, p->width, rows, p->room);
        gw_wire_encode(p->codec, p->count, p->width, p->room, values);
    } else if (p->width > 0) {
        (p->summed ? gw_batch_sum : gw_batch_last)(batch, p->first, p->count, p->width, rows,
                                                   values);
    }
}

static void scatter(gw_batch *batch, const gw_parcel *p, const float *message, float *rows)
{
    const size_t dim = p->width;

    for (size_t k = p->first; k < p->first + p->count; k++, message += dim)
        for (size_t at = batch->starts[k]; at < batch->starts[k + 1]; at++)
            memcpy(rows + visit(batch, at, dim, rows), message, dim * sizeof *message);
}

const gw_batch_kernels gw_host_batch_kernels = {split_again, pack, scatter};
