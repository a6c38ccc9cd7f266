#include "graphs/collectives/method.h"

#include "base/array.h"
#include "base/dtype.h"

gw_scheme gw_method_scheme(gw_method method, const gw_collective *c, const gw_topology *topology,
                           const gw_options *options)
{
    const bool codes = gw_method_codes(method, topology, options);
    /* Two coders send as much by swapping their codes, and spare the total a second coding. */
    const bool swaps =
        codes && gw_codec_keeps_errors(options) && gw_method_coders(method, topology) == 2;

    if (c->kind == GW_ALLREDUCE && topology->ranks > 1 && (method.algo == GW_ALGO_ONESHOT || swaps))
        return GW_GATHERED;
    return codes ? gw_codec_scheme(options) : GW_RECODED;
}

int gw_method_stripes(gw_method method, const gw_collective *c, const gw_topology *topology,
                      const gw_options *options)
{
    const int ranks = topology->ranks;
    const bool recodes = options->codec != GW_CODEC_NONE &&
                         gw_method_scheme(method, c, topology, options) == GW_RECODED;

    if (gw_collective_has(c, GW_ROOTS) && !gw_collective_has_slices(c))
        return 1;
    /* With a codec, who owns a block affects the result, and CNTK's rule says who does. */
    if (gw_collective_has_slices(c) || (method.algo == GW_ALGO_STRIPED && recodes))
        return ranks;
    const size_t chunks = gw_divide_up(c->count * gw_dtype_size(c->type), method.chunk);
    return (int)GW_MIN(GW_MAX(chunks, 1), (size_t)ranks);
}

int gw_method_root(gw_method method, const gw_collective *c, const gw_topology *topology,
                   int stripe, int stripes)
{
    if (gw_collective_has(c, GW_ROOTS))
        return c->root;
    if (gw_collective_has_slices(c))
        return stripe % topology->ranks;
    const int place =
        (int)(((int64_t)stripe * topology->ranks / stripes + c->root) % topology->ranks);
    return method.algo == GW_ALGO_STRIPED ? place : topology->ring[place];
}

int gw_method_coders(gw_method method, const gw_topology *topology)
{
    return method.algo == GW_ALGO_HIERARCHICAL ? topology->hosts : topology->ranks;
}

bool gw_method_codes(gw_method method, const gw_topology *topology, const gw_options *options)
{
    return options->codec != GW_CODEC_NONE && gw_method_coders(method, topology) > 1;
}
