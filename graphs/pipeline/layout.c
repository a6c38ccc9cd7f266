/* From a model's layers and a pipeline's options to stages, a schedule and ranks. */
#include "base/array.h"
#include "base/dtype.h"
#include "graphs/pipeline/pipeline.h"

#include <stdlib.h>

static gw_status check_layers(const gw_layer *layers, int count)
{
    if (count < 1 || count > GW_MOST_LAYERS)
        return gw_fail(GW_ERR_ARGUMENT, "a model has 1 to %d layers, not %d", GW_MOST_LAYERS,
                       count);
    if (layers == NULL)
        return gw_fail(GW_ERR_ARGUMENT, "the model's layers are NULL");
    for (int i = 0; i < count; i++)
        if (gw_dtype_check(layers[i].type, layers[i].count) != GW_OK)
            return gw_fail(GW_ERR_ARGUMENT, "layer %d: %s", i, gw_last_error());
    return GW_OK;
}

/* Each micro-batch is new, so no residual could make up for what a coarse codec loses. */
static gw_status check_codec(gw_codec_id codec)
{
    if (codec == GW_CODEC_NONE || codec == GW_CODEC_FP16 || codec == GW_CODEC_BF16 ||
        codec == GW_CODEC_8BIT || codec == GW_CODEC_16BIT || codec == GW_CODEC_32BIT)
        return GW_OK;
    return gw_fail(GW_ERR_OPTION,
                   "boundaries have no residuals, so their codec is none, fp16, bf16, 8bit, 16bit "
                   "or 32bit; a codec for the gradients belongs in the sync options");
}

static gw_status make_schedule(const gw_options *options, int ranks, gw_schedule *schedule)
{
    const int replicas = (int)options->replicas;
    const bool interleaved = options->schedule == GW_SCHEDULE_INTERLEAVED;
    if (ranks % replicas != 0)
        return gw_fail(GW_ERR_OPTION, "%d replicas cannot share %d rank%s evenly", replicas, ranks,
                       ranks == 1 ? "" : "s");

    const int per_replica = ranks / replicas;
    const int stages = options->stages > 0 ? (int)options->stages : per_replica * (1 + interleaved);
    if (stages < per_replica)
        return gw_fail(GW_ERR_OPTION,
                       "stages=%d leaves some of a replica's %d ranks without a stage; "
                       "raise `stages` or `replicas`",
                       stages, per_replica);
    if (stages > per_replica && !interleaved)
        return gw_fail(GW_ERR_OPTION,
                       "stages=%d is more than a replica's %d rank%s; "
                       "only schedule=interleaved gives a rank several stages",
                       stages, per_replica, per_replica == 1 ? "" : "s");
    return gw_schedule_make(options->schedule, stages, (int)options->microbatches, per_replica,
                            schedule);
}

/* Fills in the boundaries, and adds the bytes of each to the rank before it. */
static gw_status find_boundaries(const gw_layer *layers, gw_layout *layout, uint64_t *traffic)
{
    for (int stage = 0; stage < layout->schedule.stages - 1; stage++) {
        const int last = layout->first_layers[stage + 1] - 1;
        const size_t bytes = layers[last].count * gw_dtype_size(layers[last].type);
        if (bytes == 0 || bytes > GW_MAX_TILE_BYTES)
            return gw_fail(GW_ERR_ARGUMENT,
                           "layer %d ends stage %d, so its output must have 1 to %d bytes, not %zu",
                           last, stage, GW_MAX_TILE_BYTES, bytes);
        layout->boundaries[stage] = layers[last];
        traffic[stage % layout->schedule.ranks] += bytes;
    }
    return GW_OK;
}

gw_status gw_layout_make(const gw_layer *layers, int count, const gw_options *options,
                         const gw_topology *topology, gw_layout *layout)
{
    const int ranks = gw_topology_ranks(topology);
    const gw_schedule *schedule = &layout->schedule;

    *layout = (gw_layout){.replicas = (int)options->replicas};
    GW_TRY(check_layers(layers, count));
    GW_TRY(check_codec(options->codec));
    GW_TRY(make_schedule(options, ranks, &layout->schedule));

    GW_AUTOFREE uint64_t *traffic = gw_zeroed((size_t)schedule->ranks, sizeof *traffic);
    layout->first_layers = gw_zeroed((size_t)schedule->stages + 1, sizeof *layout->first_layers);
    layout->boundaries = gw_zeroed((size_t)schedule->stages, sizeof *layout->boundaries);
    layout->ranks = gw_zeroed((size_t)ranks, sizeof *layout->ranks);
    if (traffic == NULL || layout->first_layers == NULL || layout->boundaries == NULL ||
        layout->ranks == NULL)
        return gw_fail_memory("a pipeline's stages");
    GW_TRY(gw_split_layers(layers, count, schedule->stages, layout->first_layers));
    GW_TRY(find_boundaries(layers, layout, traffic));
    return gw_place_stages(topology, traffic, layout);
}

void gw_layout_free(gw_layout *layout)
{
    gw_schedule_free(&layout->schedule);
    free(layout->first_layers);
    free(layout->boundaries);
    free(layout->ranks);
    *layout = (gw_layout){0};
}
