/* The graph of a sync's bucket, with the kernels that it adds. */
#include "base/dtype.h"
#include "graphs/compile/call.h"
#include "runtime/range_kernels.h"
#include "sync/sync.h"

#include <math.h>
#include <stdlib.h>

static bool selects(const gw_bucket *bucket)
{
    return bucket->options.op == GW_REDUCE_MAX || bucket->options.op == GW_REDUCE_MIN;
}

/* Weights scale the inputs, so that residuals keep their units whatever the weights are. */
static double factor_of(const gw_bucket *bucket, const gw_sync_step *step, double weight)
{
    if (bucket->options.op == GW_REDUCE_MEAN)
        return weight * bucket->sync->comm->size / step->weight;
    return selects(bucket) ? 1 : weight;
}

/* What a rank without weight gives. */
static double neutral_of(const gw_bucket *bucket)
{
    if (!selects(bucket))
        return 0;
    return bucket->options.op == GW_REDUCE_MAX ? -INFINITY : INFINITY;
}

bool gw_bucket_needs_weighing(const gw_bucket *bucket, const gw_sync_step *step)
{
    return step->own_weight == 0 ||
           (!bucket->buffers.weighs_in_sums && factor_of(bucket, step, step->own_weight) != 1) ||
           (selects(bucket) && bucket->options.nonfinite == GW_NONFINITE_SKIP);
}

static int weigh(gw_call *call, void *context)
{
    const gw_bucket *bucket = context;
    const gw_sync_step *step = gw_sync_step_at(bucket->sync, gw_call_step(call));
    const gw_memory in = gw_call_memory(call);
    const gw_view *v = &call->views[0];

    if (step->own_weight == 0)
        gw_memory_fill(in, v->type, v->count, v->data, neutral_of(bucket));
    else if (!selects(bucket))
        gw_memory_scale(in, v->type, v->count, v->data, factor_of(bucket, step, step->own_weight));
    else
        gw_memory_spoil(in, v->type, v->count, v->data);
    return 0;
}

static int weighted_sum(gw_call *call, void *context)
{
    const gw_bucket *bucket = context;
    const uint64_t step = gw_call_step(call);
    const gw_view *v = call->views;
    double factors[] = {1, 1};

    for (int i = 0; i < 2; i++) {
        const int32_t rank = (int32_t)((uint64_t)gw_call_argument(call) >> 32 * i);
        if (rank >= 0)
            factors[i] = factor_of(bucket, gw_sync_step_at(bucket->sync, step),
                                   gw_sync_weight_at(bucket->sync, step, rank));
    }
    gw_memory_weighted_sum(gw_call_memory(call), v->count, (gw_floats){v[1].type, v[1].data},
                           factors[0], (gw_floats){v[2].type, v[2].data}, factors[1], v->data);
    return 0;
}

/* Where the tile that is a node's argument starts, and then where it ends. */
static const size_t *tile_bounds(const gw_call *call, const gw_bucket *bucket)
{
    return &bucket->plan->program.buffers.at[bucket->buffers.out.id - 1].starts[call->argument];
}

/* Copies a tile from the tensors that have values in it, or to them. */
static void copy_tile(const gw_call *call, const gw_bucket *bucket, bool fetches)
{
    const gw_view *v = call->views;
    const size_t size = gw_dtype_size(v->type);
    const size_t first = tile_bounds(call, bucket)[0];
    const size_t end = first + v->count;

    for (size_t i = gw_count_up_to(bucket->ends.at, bucket->ends.count, first), at = first;
         at < end; i++) {
        const gw_tensor *tensor = &bucket->sync->tensors.at[bucket->indices.at[i]];
        const size_t count = GW_MIN(bucket->ends.at[i], end) - at;
        if (count == 0)
            continue;
        char *in_tile = (char *)v->data + (at - first) * size;
        char *in_tensor = (char *)tensor->data + (at - tensor->first) * size;

        gw_memory_copy(gw_call_memory(call), fetches ? in_tile : in_tensor,
                       fetches ? in_tensor : in_tile, count * size);
        at += count;
    }
}

static int fetch(gw_call *call, void *context)
{
    const gw_bucket *bucket = context;

    if (gw_sync_step_at(bucket->sync, gw_call_step(call))->own_weight > 0)
        copy_tile(call, bucket, true);
    return 0;
}

static int store(gw_call *call, void *bucket)
{
    copy_tile(call, bucket, false);
    return 0;
}

/* Each rank can tell by itself whether results are finite, unless it gets only a part of them. */
static int inspect(gw_call *call, void *context)
{
    const gw_bucket *bucket = context;
    const gw_view *v = &call->views[0];
    const gw_memory in = gw_call_memory(call);
    gw_result_flags *found = &bucket->sync->flags[gw_call_step(call) % bucket->sync->depth];

    if (v->type != GW_BYTE) {
        gw_memory_inspect(in, v->type, v->count, v->data, &found->nonfinite);
        if (bucket->options.staleness > 0)
            gw_memory_inspect_within(in, v->type, v->count, v->data,
                                     gw_limit_of(v->type, gw_sync_small_bound(bucket->sync)),
                                     &found->large);
    } else {
        const size_t *bounds = tile_bounds(call, bucket);
        const gw_codec codec =
            gw_codec_at(gw_codec_make(&bucket->options, bucket->type), bucket->ends.at,
                        bucket->columns.at, bucket->ends.count, bounds[0]);
        gw_memory_inspect_code(in, &codec, bounds[1] - bounds[0], v->data, &found->nonfinite);
    }
    return 0;
}

/* A result that waits may be rescaled and added to others, which halves would not survive. */
static gw_buffer widen_results(gw_graph *graph, gw_buffer out)
{
    const gw_buffer_info *halves = gw_graph_find_buffer(graph, out.id);
    const int tiles = halves->tiles;
    size_t *lengths = gw_zeroed((size_t)tiles, sizeof *lengths);
    if (lengths == NULL) {
        gw_graph_accept(graph, gw_fail_memory("a bucket's results"));
        return out;
    }

    for (int tile = 0; tile < tiles; tile++)
        lengths[tile] = halves->starts[tile + 1] - halves->starts[tile];
    const gw_buffer wide =
        gw_graph_buffer_tiled(graph, "results", GW_SCRATCH, lengths, tiles, GW_F32);
    free(lengths);
    for (int tile = 0; tile < tiles; tile++)
        gw_graph_convert(graph, gw_tile(wide, graph->kept, tile), gw_tile(out, graph->kept, tile));
    return wide;
}

gw_status gw_bucket_graph(gw_bucket *bucket, gw_graph **graph)
{
    const gw_comm *comm = bucket->sync->comm;

    GW_TRY(gw_graph_create_for(comm->size, comm->rank, graph));

    bucket->weigh = gw_memory_kernel(*graph, "weigh", weigh, bucket, GW_PRIORITY_NORMAL);
    const gw_kernel sum =
        gw_memory_kernel(*graph, "weighted sum", weighted_sum, bucket, GW_PRIORITY_SUM);
    const gw_kernel copies[] = {
        gw_memory_kernel(*graph, "copy in", fetch, bucket, GW_PRIORITY_NORMAL),
        gw_memory_kernel(*graph, "copy out", store, bucket, GW_PRIORITY_NORMAL)};
    const bool copies_itself = bucket->is_copied && !gw_bucket_is_staged(bucket);
    const gw_bucketing bucketing = {
        .ends = bucket->ends.at,
        .columns = bucket->columns.at,
        .tensors = bucket->ends.count,
        .storage = bucket->is_copied ? GW_SCRATCH : GW_CALLER,
        .undoable = bucket->options.nonfinite == GW_NONFINITE_SKIP,
        .fetch = copies_itself ? copies[0] : (gw_kernel){0},
        .store = copies_itself ? copies[1] : (gw_kernel){0},
        .prepare = bucket->weigh,
        .inspect = gw_memory_kernel(*graph, "inspect", inspect, bucket, GW_PRIORITY_NORMAL),
        .weighted_sum = sum,
    };
    /* Buckets start their stripes at different ranks, or rank 0 would own every small one. */
    const gw_collective reduction = {.kind =
                                         bucket->options.scatter ? GW_REDUCE_SCATTER : GW_ALLREDUCE,
                                     .type = bucket->type,
                                     .count = bucket->count,
                                     .root = (int)(bucket->number % (size_t)comm->size),
                                     .bucket = &bucketing,
                                     .range = gw_range_kernels_declare(*graph, bucket->sync->comm)};
    GW_TRY(gw_build_collective(*graph, comm->topology, &reduction, &bucket->options,
                               &bucket->buffers));

    bucket->results = bucket->buffers.out;
    if (bucket->options.staleness > 0 && gw_dtype_working(bucket->type) != bucket->type)
        bucket->results = widen_results(*graph, bucket->buffers.out);
    return gw_graph_status(*graph);
}
