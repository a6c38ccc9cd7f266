#include "codelets/table/split.h"

#include "codelets/table/key.h"

#include <string.h>

enum {
    CELLS_A_KEY = 3
};

void gw_workspace_free(gw_workspace *work)
{
    gw_region_free(&work->scratch);
    gw_region_free(&work->folded);
}

/* Splitting. A key goes by its first place, which is called its head. */

typedef struct head_table {
    size_t size;
    uint32_t *cells; /* a hash table of heads plus one */
    uint32_t *notes; /* by place: at first its key's cell, and then a head's fold */
    uint32_t *heads; /* ascending */
} head_table;

/*
 * Leaves each repeat with its head for a fold. Whether a key is new is as good as random, so it is
 * written to both lists and counted in one; and short loops let the processor see far ahead.
 */
static void find_heads(gw_split *split, head_table c, const uint64_t *keys, size_t count)
{
    size_t distinct = 0;

    for (size_t i = 0; i < count; i++)
        c.notes[i] = (uint32_t)((uint32_t)gw_key_hash(keys[i]) * c.size >> 32);
    for (uint32_t i = 0; i < count; i++) {
        size_t at = c.notes[i];
        uint32_t head;

        gw_prefetch(&c.cells[c.notes[i + GW_AHEAD]]);
        /* An empty cell wraps around to more than any place. */
        while (keys[head = GW_MIN(c.cells[at] - 1, i)] != keys[i])
            at = at + 1 < c.size ? at + 1 : 0;
        c.cells[at] = head + 1;
        c.notes[i] = 0;
        c.heads[distinct] = i;
        split->repeats[i - distinct] = (gw_repeat){i, head};
        distinct += head == i;
    }
    split->count = distinct;
    split->repeat_count = count - distinct;
}

static void number_folds(gw_split *split, head_table c)
{
    uint32_t folds = 0;

    for (gw_repeat *r = split->repeats; r < split->repeats + split->repeat_count; r++) {
        const uint32_t head = r->fold;
        const uint32_t is_new = c.notes[head] == 0;
        split->origins[folds + 1] = head;
        folds += is_new;
        r->fold = c.notes[head] += is_new * folds;
    }
    split->fold_count = folds;
}

/* A counting sort, from the back so that the shards' ends become their starts. */
static void sort_heads(gw_split *split, head_table c, const uint64_t *keys, size_t shards)
{
    const size_t count = split->count;
    uint32_t *owners = c.cells;

    for (size_t n = 0; n < count; n++) {
        owners[n] = (uint32_t)gw_key_owner(keys[c.heads[n]], shards);
        split->shards[owners[n]]++;
    }
    for (size_t s = 1; s <= shards; s++)
        split->shards[s] += split->shards[s - 1];
    for (size_t n = count; n-- > 0;) {
        const uint32_t head = c.heads[n];
        const size_t k = --split->shards[owners[n]];
        split->keys[k] = keys[head];
        split->firsts[k] = head;
        split->folds[k] = c.notes[head];
    }
}

bool gw_split_make(gw_split *split, gw_workspace *work, const uint64_t *keys, size_t count,
                   size_t shards)
{
    /* The lists end in zeros, so that a loop can look ahead without looking for the end. */
    const size_t padding = GW_AHEAD * sizeof(uint32_t);
    const size_t list_bytes = count * sizeof(uint32_t) + padding;
    const size_t origin_bytes = (count / 2 + 2) * sizeof(uint32_t) + padding;
    const size_t shard_bytes = (shards + 1) * sizeof(size_t);
    head_table c = {GW_MIN(CELLS_A_KEY * count, UINT32_MAX)};

    if (!gw_region_divide(&split->region, {&split->keys, 2 * list_bytes},
                          {&split->shards, shard_bytes}, {&split->firsts, list_bytes},
                          {&split->folds, list_bytes}, {&split->repeats, 2 * list_bytes},
                          {&split->origins, origin_bytes}) ||
        !gw_region_divide(&work->scratch, {&c.cells, c.size * sizeof(uint32_t)},
                          {&c.notes, list_bytes}, {&c.heads, list_bytes}))
        return false;
    memset(split->shards, 0, shard_bytes);
    memset(c.cells, 0, c.size * sizeof(uint32_t));
    memset(c.notes + count, 0, padding);
    find_heads(split, c, keys, count);
    number_folds(split, c);
    sort_heads(split, c, keys, shards);
    memset(split->firsts + split->count, 0, padding);
    memset(split->repeats + split->repeat_count, 0, 2 * padding);
    memset(split->origins + split->fold_count + 1, 0, padding);
    return true;
}

/* The passes over the rows */

static void add(size_t width, const float *restrict row, float *restrict sum)
{
    for (size_t i = 0; i < width; i++)
        sum[i] += row[i];
}

bool gw_split_fold(const gw_split *split, gw_workspace *work, size_t width, bool summed,
                   const float *rows)
{
    const size_t bytes = width * sizeof *rows;

    if (!gw_region_reset(&work->folded, (split->fold_count + 1) * bytes))
        return false;
    float *folded = (float *)work->folded.data;

    for (size_t fold = 1; summed && fold <= split->fold_count; fold++) {
        gw_prefetch_row(rows + split->origins[fold + GW_AHEAD] * width, width);
        memcpy(folded + fold * width, rows + split->origins[fold] * width, bytes);
    }
    for (const gw_repeat *r = split->repeats; r < split->repeats + split->repeat_count; r++) {
        gw_prefetch_row(rows + r[GW_AHEAD].place * width, width);
        if (summed)
            add(width, rows + r->place * width, folded + r->fold * width);
        else
            memcpy(folded + r->fold * width, rows + r->place * width, bytes);
    }
    return true;
}

void gw_split_gather(const gw_split *split, const gw_workspace *work, size_t first, size_t count,
                     size_t width, const float *rows, float *dense)
{
    const float *folded = (const float *)work->folded.data;

    for (size_t k = first; k < first + count; k++, dense += width) {
        const float *const sources[] = {rows + split->firsts[k] * width,
                                        folded + split->folds[k] * width};
        gw_prefetch_row(rows + split->firsts[k + GW_AHEAD] * width, width);
        memmove(dense, sources[split->folds[k] != 0], width * sizeof *dense);
    }
}
