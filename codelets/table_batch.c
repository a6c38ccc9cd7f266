#include "codelets/table_batch.h"

#include "codelets/table_key.h"

#include <string.h>

/* The distinct keys, numbered as they first appear. */
typedef struct census {
    size_t count;
    uint64_t *keys;
    uint32_t *repeats; /* by number */
    uint32_t *numbers; /* by place */
} census;

/* `cells` is a hash table of numbers plus one, whose size is a power of two. */
static void take_census(census *c, const uint64_t *keys, size_t count, uint32_t *cells, size_t size)
{
    uint32_t distinct = 0;

    memset(cells, 0, size * sizeof *cells);
    for (size_t i = 0; i < count; i++) {
        if (i + GW_AHEAD < count)
            __builtin_prefetch(&cells[gw_key_hash(keys[i + GW_AHEAD]) & (size - 1)]);
        size_t at = gw_key_hash(keys[i]) & (size - 1);
        while (cells[at] != 0 && c->keys[cells[at] - 1] != keys[i])
            at = (at + 1) & (size - 1);
        if (cells[at] == 0) {
            c->keys[distinct] = keys[i];
            c->repeats[distinct] = 0;
            cells[at] = ++distinct;
        }
        c->numbers[i] = cells[at] - 1;
        c->repeats[cells[at] - 1]++;
    }
    c->count = distinct;
}

/* Two counting sorts, each from the back: the keys by shard, and the places by key. */
static void sort(gw_batch *batch, census *c, size_t count, size_t shards)
{
    uint32_t *sorted = c->repeats; /* by number: where its key went */

    memset(batch->shards, 0, (shards + 1) * sizeof *batch->shards);
    for (size_t n = 0; n < c->count; n++)
        batch->shards[gw_key_owner(c->keys[n], shards)]++;
    for (size_t s = 1; s <= shards; s++)
        batch->shards[s] += batch->shards[s - 1];
    for (size_t n = c->count; n-- > 0;) {
        const size_t k = --batch->shards[gw_key_owner(c->keys[n], shards)];
        batch->keys[k] = c->keys[n];
        batch->starts[k] = c->repeats[n];
        sorted[n] = (uint32_t)k;
    }

    batch->starts[c->count] = 0;
    for (size_t k = 1; k <= c->count; k++)
        batch->starts[k] += batch->starts[k - 1];
    for (size_t i = count; i-- > 0;)
        batch->places[--batch->starts[sorted[c->numbers[i]]]] = (uint32_t)i;
    batch->count = c->count;
}

bool gw_batch_split(gw_batch *batch, const uint64_t *keys, size_t count, size_t shards)
{
    size_t size = 1;
    while (size < 3 * count)
        size *= 2;
    const size_t key_bytes = count * sizeof(uint64_t);
    const size_t place_bytes = (count + GW_AHEAD) * sizeof(uint32_t);
    const size_t shard_bytes = (shards + 1) * sizeof(size_t);
    gw_room *room = &batch->room;
    census c;

    batch->count = 0;
    if (!gw_room_reset(room, 8,
                       2 * key_bytes + 4 * place_bytes + shard_bytes + size * sizeof(uint32_t)))
        return false;
    batch->keys = gw_room_take(room, key_bytes);
    batch->shards = gw_room_take(room, shard_bytes);
    batch->starts = gw_room_take(room, place_bytes);
    batch->places = gw_room_take(room, place_bytes);
    c.keys = gw_room_take(room, key_bytes);
    c.repeats = gw_room_take(room, place_bytes);
    c.numbers = gw_room_take(room, place_bytes);

    take_census(&c, keys, count, gw_room_take(room, size * sizeof(uint32_t)), size);
    sort(batch, &c, count, shards);
    /* So that the passes can look ahead without looking for the end. */
    memset(batch->places + count, 0, GW_AHEAD * sizeof *batch->places);
    return true;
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

void gw_batch_scatter(const gw_batch *batch, size_t first, size_t count, size_t dim,
                      const float *dense, float *rows)
{
    for (size_t k = first; k < first + count; k++, dense += dim)
        for (size_t at = batch->starts[k]; at < batch->starts[k + 1]; at++)
            memcpy(rows + visit(batch, at, dim, rows), dense, dim * sizeof *dense);
}
