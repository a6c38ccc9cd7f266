#include "runtime/tuning.h"

/*
 * Estimates: a chunk costs the host some tens of microseconds in launches and fences. That is a
 * small part of the time that 4 MiB take over PCIe, or that 16 MiB take to be coded and sent.
 */
enum {
    RAW_CHUNK = 4 << 20,
    CODED_CHUNK = 16 << 20,
    LEAST_TABLE_CHUNK = 32 << 10
};

void gw_tune_for_gpus(gw_options *options, bool linked)
{
    if (options->relay != GW_RELAY_OFF)
        options->relay = linked ? GW_RELAY_ON : GW_RELAY_OFF;
    /* A sparsifier selects within each chunk, so its results would change. */
    if (options->chunk == 0 && gw_codec_scheme(options) == GW_RECODED)
        options->chunk = options->codec == GW_CODEC_NONE ? RAW_CHUNK : CODED_CHUNK;
}

void gw_tune_table_for_gpus(gw_options *options, int ranks)
{
    if (options->chunk == 0)
        options->chunk = (size_t)GW_MAX(RAW_CHUNK / ranks, LEAST_TABLE_CHUNK);
}
