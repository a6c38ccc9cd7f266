/* The kernels of a batch on the host. */
#include "codelets/table/batch.h"

#include "codelets/table/wire.h"

#include <string.h>

/* The references for a GPU */

void gw_batch_sum(const gw_batch *batch, size_t dim, const float *rows, float *dense)
{
    for (size_t k = 0; k < batch->count; k++, dense += dim) {
        memcpy(dense, rows + batch->places[batch->starts[k]] * dim, dim * sizeof *dense);
        for (size_t at = batch->starts[k] + 1; at < batch->starts[k + 1]; at++)
            for (size_t i = 0; i < dim; i++)
                dense[i] += rows[batch->places[at] * dim + i];
    }
}

void gw_batch_scatter(const gw_batch *batch, size_t dim, const float *dense, float *rows)
{
    for (size_t k = 0; k < batch->count; k++, dense += dim)
        for (size_t at = batch->starts[k]; at < batch->starts[k + 1]; at++)
            memcpy(rows + batch->places[at] * dim, dense, dim * sizeof *dense);
}

/* The splits that are kept */

void gw_splits_free(gw_splits *splits)
{
    for (gw_kept_split *kept = splits->at; kept < splits->at + splits->count; kept++) {
        gw_region_free(&kept->split.region);
        gw_region_free(&kept->given);
    }
}

/* The kept split of these very keys, or NULL. */
static gw_kept_split *recall(gw_splits *splits, const uint64_t *keys, size_t count)
{
    for (gw_kept_split *kept = splits->at; kept < splits->at + splits->count; kept++)
        if (kept->count == count && memcmp(keys, kept->given.data, count * sizeof *keys) == 0)
            return kept;
    return NULL;
}

/* Empties the oldest split that no batch is using. */
static gw_kept_split *forget(gw_splits *splits)
{
    gw_kept_split *kept;

    do
        kept = &splits->at[splits->made++ % splits->count];
    while (kept->users > 0);
    kept->count = 0;
    return kept;
}

/* Points `host->kept` at a split of the keys. */
static bool take_split(gw_host_batch *host, const uint64_t *keys, size_t count, size_t shards)
{
    gw_splits *splits = host->splits;

    pthread_mutex_lock(&splits->lock);
    if (host->kept != NULL)
        host->kept->users--;
    gw_kept_split *known = recall(splits, keys, count);
    gw_kept_split *kept = host->kept = known != NULL ? known : forget(splits);
    kept->users++;
    pthread_mutex_unlock(&splits->lock);
    if (known != NULL)
        return true;

    if (!gw_split_make(&kept->split, &host->work, keys, count, shards) ||
        !gw_region_reset(&kept->given, count * sizeof *keys))
        return false;
    memcpy(kept->given.data, keys, count * sizeof *keys);
    pthread_mutex_lock(&splits->lock);
    kept->count = count;
    pthread_mutex_unlock(&splits->lock);
    return true;
}

/* The kernels */

static bool split(gw_batch *batch, const uint64_t *keys, size_t count, size_t shards)
{
    gw_host_batch *host = (gw_host_batch *)batch;

    /* Calls without keys push no split out. */
    if (count > 0 ? !take_split(host, keys, count, shards)
                  : !gw_split_make(&host->empty, &host->work, keys, 0, shards))
        return false;
    host->split = count > 0 ? &host->kept->split : &host->empty;
    batch->shards = host->split->shards;
    return true;
}

static bool fold(gw_batch *batch, size_t width, bool summed, gw_codec_id codec, const float *rows)
{
    (void)codec;
    gw_host_batch *host = (gw_host_batch *)batch;
    return rows == NULL || gw_split_fold(host->split, &host->work, width, summed, rows);
}

static void pack(gw_batch *batch, const gw_batch_slice *p, const float *rows, uint64_t *message)
{
    const gw_host_batch *host = (const gw_host_batch *)batch;
    const bool coded = p->codec != GW_CODEC_NONE;
    float *values = (float *)(message + p->count);

    memcpy(message, host->split->keys + p->first, p->count * sizeof *message);
    if (p->width > 0)
        gw_split_gather(host->split, &host->work, p->first, p->count, p->width, rows,
                        coded ? p->scratch : values);
    if (coded)
        gw_wire_encode(p->codec, p->count, p->width, p->scratch, values);
}

static void scatter(gw_batch *batch, const gw_batch_slice *p, const float *message, float *rows)
{
    const uint32_t *firsts = ((const gw_host_batch *)batch)->split->firsts;
    const size_t width = p->width, end = p->first + p->count;

    for (size_t k = p->first; k < end; k++, message += width) {
        gw_prefetch_row(rows + firsts[k + GW_AHEAD] * width, width);
        memcpy(rows + firsts[k] * width, message, width * sizeof *rows);
    }
}

static void spread(gw_batch *batch, size_t width, float *rows)
{
    const gw_split *s = ((const gw_host_batch *)batch)->split;

    for (const gw_repeat *r = s->repeats; r < s->repeats + s->repeat_count; r++) {
        gw_prefetch_row(rows + r[GW_AHEAD].place * width, width);
        memcpy(rows + r->place * width, rows + s->origins[r->fold] * width, width * sizeof *rows);
    }
}

gw_host_batch gw_host_batch_make(gw_splits *splits)
{
    static const gw_batch_kernels kernels = {split, fold, pack, scatter, spread};
    return (gw_host_batch){{&kernels}, splits};
}

void gw_host_batch_free(gw_host_batch *host)
{
    gw_region_free(&host->empty.region);
    gw_workspace_free(&host->work);
}
