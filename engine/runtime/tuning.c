#include "runtime/tuning.h"

#include "codelets/codecs/codec.h"

/*
 * Estimates: a phase costs the host some tens of microseconds. That is a small part of the time
 * that a round takes over PCIe, or to be coded and sent.
 */
enum {
    ROUND = 32 << 20,
    LEAST_RAW_CHUNK = 256 << 10,
    LEAST_CODED_CHUNK = 8 << 20, /* `drive` has units for the columns of only so many rows */
    TABLE_ROUND = 4 << 20,
    LEAST_TABLE_CHUNK = 32 << 10
};

/* One chunk of each stripe. A block never spans two tensors, so each may add one. */
static size_t chunk_of_one_round(const gw_options *options, const gw_collective *c, int ranks)
{
    const size_t block = gw_codec_grain(options) * gw_dtype_size(c->type);
    /* All ranks must choose alike, and those of an alltoall have counts of their own. */
    const size_t bytes =
        c->kind == GW_ALLTOALL ? ROUND : GW_MIN(c->count * gw_dtype_size(c->type), (size_t)ROUND);
    const size_t blocks =
        gw_divide_up(bytes, block) + (c->bucket != NULL ? c->bucket->tensors - 1 : 0);
    const size_t least = options->codec == GW_CODEC_NONE ? LEAST_RAW_CHUNK : LEAST_CODED_CHUNK;

    return GW_MAX(GW_MIN(gw_divide_up(blocks, (size_t)ranks) * block, (size_t)ROUND), least);
}

static void choose_relays(gw_options *options, bool linked)
{
    if (options->relay != GW_RELAY_OFF)
        options->relay = linked ? GW_RELAY_ON : GW_RELAY_OFF;
}

void gw_tune_for_gpus(gw_options *options, const gw_collective *c, int ranks, bool linked)
{
    choose_relays(options, linked);
    /* A sparsifier selects within each chunk, so its results would change. */
    if (options->chunk == 0 && gw_codec_scheme(options) == GW_RECODED)
        options->chunk = chunk_of_one_round(options, c, ranks);
}

void gw_tune_table_for_gpus(gw_options *options, int ranks, bool linked)
{
    choose_relays(options, linked);
    if (options->chunk == 0)
        options->chunk = (size_t)GW_MAX(TABLE_ROUND / ranks, LEAST_TABLE_CHUNK);
}
