/* Which collectives are valid, and what `algo=auto` and `chunk=auto` stand for. */
#include "base/dtype.h"
#include "codelets/codecs/codec.h"
#include "graphs/collectives/collective.h"
#include "graphs/collectives/cost.h"

#include <gradweave/collectives.h>

#include <math.h>

enum {
    SMALLEST_CHUNK = 30 << 10, /* twice this is just under the eager limit of MPI over TCP */
    SELECTION_CHUNK = 1 << 20, /* what top-k picks depends on it, so the machine must not */
    LARGEST_CHUNK = 1 << 28,
    LARGEST_PANEL = 8 << 20,
    /* Up to here the striped exchange's direct messages are few, so nothing codes more often. */
    FEW_RANKS = 8,
    /* The cost model follows every gathered code to every rank. */
    MOST_GATHERING_RANKS = 2896
};

/* Coding at every hop adds error, so it has to save at least this factor in time. */
static const double RECODING_MARGIN = 1.25;
/* The model's error exceeds this, so a closer race goes to the algorithm with the fewest hops. */
static const double DETOUR_MARGIN = 1.15;
/* From this rate on, the link leaves no processor time for both ranks to add all values. */
static const double FAST_LINK = 5e9 / 8;
/* Processor time that hides behind the wire is still taken from the caller's computation. */
static const double WORK_WEIGHT = 0.25;

static gw_status check_codec(const gw_collective *c, int ranks, const gw_options *options)
{
    const char *name = gw_options_choice("codec", (int)options->codec);
    const char *op = gw_options_choice("op", (int)options->op);
    const bool sums = options->op == GW_REDUCE_SUM || options->op == GW_REDUCE_MEAN;

    if (!sums && options->codec != GW_CODEC_NONE)
        return gw_fail(GW_ERR_OPTION, "op=%s cannot use codec=%s: codecs apply to sum and mean", op,
                       name);
    if (!sums && options->momentum > 0)
        return gw_fail(GW_ERR_OPTION, "op=%s cannot use momentum: it applies to sum and mean", op);
    if (gw_codec_scheme(options) == GW_GATHERED && ranks > MOST_GATHERING_RANKS)
        return gw_fail(GW_ERR_UNSUPPORTED,
                       "codec=%s gives every rank every other's code, so it takes at most %d "
                       "ranks, not %d",
                       name, MOST_GATHERING_RANKS, ranks);
    return gw_codec_check(options, c->type);
}

static gw_status check_exact(gw_dtype type, const gw_options *options)
{
    if (options->op == GW_REDUCE_MEAN)
        return gw_fail(GW_ERR_OPTION,
                       "type %s cannot use op=mean, which would be rounded; divide the sum",
                       gw_dtype_name(type));
    if (options->momentum > 0)
        return gw_fail(GW_ERR_OPTION, "type %s cannot use momentum, which would be rounded",
                       gw_dtype_name(type));
    return GW_OK;
}

gw_status gw_collective_check(const gw_collective *c, int ranks, const gw_options *options)
{
    GW_TRY(gw_dtype_check(c->type, c->count));
    if (gw_collective_reduces(c))
        GW_TRY(gw_dtype_check_arithmetic(c->type));
    if (gw_dtype_is_integer(c->type))
        GW_TRY(check_exact(c->type, options));
    if (c->root < 0 || c->root >= ranks)
        return gw_fail(GW_ERR_ARGUMENT, "root %d is not one of the %d ranks", c->root, ranks);
    if (options->algo == GW_ALGO_ONESHOT && ranks > MOST_GATHERING_RANKS)
        return gw_fail(GW_ERR_UNSUPPORTED,
                       "algo=oneshot gives every rank every other's values, so it takes at most %d "
                       "ranks, not %d",
                       MOST_GATHERING_RANKS, ranks);
    const gw_tensor_shape shape = options->shape;
    if (shape.rows > 0 && shape.rows * shape.columns != c->count)
        return gw_fail(GW_ERR_OPTION, "its shape has %zu values, but its count is %zu",
                       shape.rows * shape.columns, c->count);
    return check_codec(c, ranks, options);
}

/* Whether the one-shot exchange may stand in for the striped one. */
static bool may_gather(const gw_collective *c, int ranks, const gw_options *options)
{
    /* With a total's residual, the stripes give CNTK's results. Merged codes gain nothing. */
    const bool needs_owners =
        options->codec != GW_CODEC_NONE && gw_codec_scheme(options) != GW_GATHERED &&
        (gw_codec_keeps_residuals(options) || gw_codec_scheme(options) == GW_MERGED);
    return c->kind == GW_ALLREDUCE && ranks > 1 && ranks <= FEW_RANKS && !needs_owners;
}

/* By how much the algorithm's time counts against it; infinite if it is no candidate. */
static double handicap(gw_algorithm algo, const gw_topology *topology, const gw_collective *c,
                       const gw_options *options)
{
    const bool gathers = may_gather(c, topology->ranks, options);
    /* Two ranks then send no more than by stripes, and wait for one hop fewer. */
    const bool gathers_for_free = gathers && topology->ranks == 2 &&
                                  (options->codec != GW_CODEC_NONE || topology->hosts == 1 ||
                                   topology->link_rate < FAST_LINK);

    if (options->algo != GW_ALGO_AUTO)
        return algo == options->algo ? 1 : INFINITY;
    if (algo == GW_ALGO_ONESHOT)
        return gathers ? 1 : INFINITY;
    if (gathers_for_free)
        return INFINITY;
    /* On one host it would bypass the codec; with one rank a host it is the striped exchange. */
    if (algo == GW_ALGO_HIERARCHICAL)
        return topology->hosts > 1 && topology->hosts < topology->ranks ? 1 : INFINITY;
    if (algo == GW_ALGO_STRIPED)
        return 1;
    if (options->codec == GW_CODEC_NONE || gw_codec_scheme(options) != GW_RECODED)
        return DETOUR_MARGIN;
    /* No residual would make up for what the further codings lose. */
    if (!gw_codec_keeps_residuals(options))
        return INFINITY;
    /* A ring would code a value at every one of its many hops, and the errors compound. */
    return topology->ranks > FEW_RANKS && algo != GW_ALGO_RING ? RECODING_MARGIN : INFINITY;
}

/* The bytes of a panel of `drive`, since a chunk of too few rows has no units for its columns. */
static size_t panel_bytes(const gw_collective *c, const gw_options *options)
{
    size_t columns = gw_options_columns(options);

    for (size_t i = 0; c->bucket != NULL && i < c->bucket->tensors; i++)
        columns = GW_MAX(columns, c->bucket->columns[i]);
    const size_t row = columns * gw_dtype_size(c->type);
    return options->codec == GW_CODEC_DRIVE && row <= LARGEST_PANEL / GW_DRIVE_PANEL
               ? GW_DRIVE_PANEL * row
               : 0;
}

gw_status gw_method_choose(const gw_topology *topology, const gw_collective *c,
                           const gw_options *options, gw_method *method)
{
    GW_TRY(gw_collective_check(c, topology->ranks, options));
    /* With no hop to pipeline there is nothing to weigh, and an alltoall's sizes are not shared. */
    if (gw_collective_is_direct(c)) {
        const size_t largest = gw_cost_largest_chunk(topology, c, options);
        *method = (gw_method){GW_ALGO_STRIPED, options->chunk > 0 ? options->chunk : largest};
        return GW_OK;
    }

    /* Chunks so small that all ranks' parts together would be too large are no candidates. */
    const size_t bytes = c->count * gw_dtype_size(c->type);
    const size_t ranks = (size_t)topology->ranks;
    const bool gathers =
        gw_codec_scheme(options) == GW_GATHERED || options->algo == GW_ALGO_ONESHOT;
    const size_t hops = gathers ? ranks * ranks / 4 + 1 : ranks;
    const size_t most_chunks = GW_MAX(GW_MAX_NODES / 16 / hops, 1);
    const bool selects = options->codec == GW_CODEC_TOPK || options->codec == GW_CODEC_RANDK;
    size_t smallest = selects ? SELECTION_CHUNK : GW_MAX(panel_bytes(c, options), SMALLEST_CHUNK);
    if (options->chunk > 0)
        smallest = options->chunk;
    while (options->chunk == 0 && smallest < LARGEST_CHUNK && bytes / smallest > most_chunks)
        smallest *= 2;
    const size_t largest = options->chunk > 0 || selects
                               ? smallest
                               : GW_MAX(gw_cost_largest_chunk(topology, c, options), smallest);
    /* Buckets keep the link busy for one another, so finer chunks only cost the caller time. */
    while (c->bucket != NULL && 2 * smallest <= largest && smallest * ranks < bytes)
        smallest *= 2;

    double least = INFINITY;
    for (gw_algorithm algo = GW_ALGO_STRIPED; algo <= GW_ALGO_ONESHOT; algo++) {
        const double factor = handicap(algo, topology, c, options);
        for (size_t chunk = smallest; isfinite(factor) && chunk <= largest; chunk *= 2) {
            gw_cost cost;
            GW_TRY(gw_cost_predict(topology, c, options, (gw_method){algo, chunk}, &cost));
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

gw_status gw_allreduce_choice(const gw_topology *topology, size_t count, gw_dtype type,
                              const char *options, gw_choice *choice)
{
    const gw_collective allreduce = {.kind = GW_ALLREDUCE, .type = type, .count = count};
    gw_options parsed = gw_options_default();
    gw_method method;

    if (topology == NULL || choice == NULL)
        return gw_fail(GW_ERR_ARGUMENT, "%s is NULL", topology == NULL ? "topology" : "choice");
    GW_TRY(gw_options_parse(&parsed, options, GW_SCOPE_ALLREDUCE));
    GW_TRY(gw_method_choose(topology, &allreduce, &parsed, &method));
    *choice =
        (gw_choice){gw_options_choice("algo", (int)method.algo), method.chunk, method.seconds};
    return GW_OK;
}
