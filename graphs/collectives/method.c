/* What a method implies, and the choice of one. */
#include "base/array.h"
#include "base/dtype.h"
#include "codelets/codecs/codec.h"
#include "graphs/collectives/cost.h"

#include <math.h>

enum {
    SMALLEST_CHUNK = 30 << 10, /* twice this is just under the eager limit of MPI over TCP */
    SELECTION_CHUNK = 1 << 20, /* what top-k picks depends on it, so the machine must not */
    LARGEST_CHUNK = 1 << 28,
    /* Up to here the striped exchange's direct messages are few, so nothing codes more often. */
    FEW_RANKS = 8
};

/* Coding at every hop adds error, so it has to save at least this factor in time. */
static const double RECODING_MARGIN = 1.25;
/* The model's error exceeds this, so a closer race goes to the algorithm with the fewest hops. */
static const double DETOUR_MARGIN = 1.15;
/* Processor time that hides behind the wire is still taken from the caller's computation. */
static const double WORK_WEIGHT = 0.25;

static bool recodes(const gw_options *options)
{
    return options->codec != GW_CODEC_NONE && gw_codec_scheme(options) == GW_RECODED;
}

static bool selects(const gw_options *options)
{
    return options->codec == GW_CODEC_TOPK || options->codec == GW_CODEC_RANDK;
}

int gw_method_stripes(gw_method method, const gw_collective *c, int ranks,
                      const gw_options *options)
{
    if (c->kind == GW_BROADCAST)
        return 1;
    /* With a codec, who owns a block affects the result, and CNTK's rule says who does. */
    if (gw_collective_has_parts(c) || (method.algo == GW_ALGO_STRIPED && recodes(options)))
        return ranks;
    const size_t chunks = gw_divide_up(c->count * gw_dtype_size(c->type), method.chunk);
    return (int)GW_MIN(GW_MAX(chunks, 1), (size_t)ranks);
}

int gw_method_root(gw_method method, const gw_collective *c, const gw_topology *topology,
                   int stripe, int stripes)
{
    if (c->kind == GW_BROADCAST || c->kind == GW_GATHER)
        return c->root;
    if (gw_collective_has_parts(c))
        return stripe;
    const int place =
        (int)(((int64_t)stripe * topology->ranks / stripes + c->root) % topology->ranks);
    return method.algo == GW_ALGO_STRIPED ? place : topology->ring[place];
}

bool gw_method_codes(gw_method method, const gw_topology *topology, const gw_options *options)
{
    const int parties = method.algo == GW_ALGO_HIERARCHICAL ? topology->hosts : topology->ranks;
    return options->codec != GW_CODEC_NONE && parties > 1;
}

/* By how much the algorithm's time counts against it; infinite if it is no candidate. */
static double handicap(gw_algorithm algo, const gw_topology *topology, const gw_options *options)
{
    if (options->algo != GW_ALGO_AUTO)
        return algo == options->algo ? 1 : INFINITY;
    /* On one host it would bypass the codec; with one rank a host it is the striped exchange. */
    if (algo == GW_ALGO_HIERARCHICAL)
        return topology->hosts > 1 && topology->hosts < topology->ranks ? 1 : INFINITY;
    if (algo == GW_ALGO_STRIPED)
        return 1;
    if (!recodes(options))
        return DETOUR_MARGIN;
    /* No residual would make up for what the further codings lose. */
    if (!gw_codec_keeps_residuals(options))
        return INFINITY;
    /* A ring would code a value at every one of its many hops, and the errors compound. */
    return topology->ranks > FEW_RANKS && algo != GW_ALGO_RING ? RECODING_MARGIN : INFINITY;
}

gw_status gw_method_choose(const gw_topology *topology, const gw_collective *c,
                           const gw_options *options, gw_method *method)
{
    gw_status status = gw_collective_check(c, topology->ranks, options);
    if (status != GW_OK)
        return status;

    /* Chunks so small that the graph would pass its limits are no candidates. */
    const size_t bytes = c->count * gw_dtype_size(c->type);
    const size_t ranks = (size_t)topology->ranks;
    const size_t hops = gw_codec_scheme(options) == GW_GATHERED ? ranks * ranks / 4 + 1 : ranks;
    const size_t most_chunks = GW_MAX(GW_MAX_NODES / 16 / hops, 1);
    size_t smallest = selects(options) ? SELECTION_CHUNK : SMALLEST_CHUNK;
    if (options->chunk > 0)
        smallest = options->chunk;
    while (options->chunk == 0 && smallest < LARGEST_CHUNK && bytes / smallest > most_chunks)
        smallest *= 2;
    const size_t largest = options->chunk > 0 || selects(options)
                               ? smallest
                               : GW_MAX(gw_cost_largest_chunk(topology, c, options), smallest);
    /* Buckets keep the link busy for one another, so finer chunks only cost the caller time. */
    while (c->bucket != NULL && 2 * smallest <= largest && smallest * ranks < bytes)
        smallest *= 2;

    double least = INFINITY;
    for (gw_algorithm algo = GW_ALGO_STRIPED; algo <= GW_ALGO_HIERARCHICAL; algo++) {
        const double factor = handicap(algo, topology, options);
        for (size_t chunk = smallest; isfinite(factor) && chunk <= largest; chunk *= 2) {
            gw_cost cost;
            status = gw_cost_predict(topology, c, options, (gw_method){algo, chunk}, &cost);
            if (status != GW_OK)
                return status;
            const double score = factor * (cost.seconds + WORK_WEIGHT * cost.work);
            if (score < least) {
                least = score;
                *method = (gw_method){algo, chunk, cost.seconds};
            }
            if (chunk >= bytes)
                break;
        }
    }
    return GW_OK;
}
