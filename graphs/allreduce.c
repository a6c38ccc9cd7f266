#include "graphs/allreduce.h"

#include "base/dtype.h"
#include "graphs/graph.h"

#include <stdlib.h>

gw_status gw_check_allreduce(size_t count, gw_dtype type, const gw_options *options)
{
    gw_status status = gw_dtype_check(type, count);
    if (status == GW_OK)
        status = gw_dtype_check_arithmetic(type);
    if (status == GW_OK && options->codec != GW_CODEC_NONE &&
        (options->op == GW_REDUCE_MAX || options->op == GW_REDUCE_MIN))
        status = gw_fail(GW_ERR_OPTION, "op=%s cannot use codec=%s: codecs apply to sum and mean",
                         gw_options_choice("op", (int)options->op),
                         gw_options_choice("codec", (int)options->codec));
    return status;
}

/* In bytes of the tensor: several rounds to overlap, each worth far more than its tasks cost. */
static size_t chunk_bytes(size_t bytes, int ranks, const gw_options *options)
{
    const size_t least = (size_t)256 << 10;
    const size_t most = (size_t)1 << 20;
    const size_t eighth = bytes / (size_t)ranks / 8;

    return options->chunk > 0 ? options->chunk : GW_MIN(GW_MAX(eighth, least), most);
}

static gw_exchange declare(gw_graph *graph, const gw_stripes *stripes, gw_dtype type,
                           const gw_options *options)
{
    static const gw_op ops[] = {[GW_REDUCE_SUM] = GW_OP_SUM,
                                [GW_REDUCE_MEAN] = GW_OP_SUM,
                                [GW_REDUCE_MAX] = GW_OP_MAX,
                                [GW_REDUCE_MIN] = GW_OP_MIN};
    gw_exchange x = {.graph = graph,
                     .stripes = stripes,
                     .op = ops[options->op],
                     .divisor = options->op == GW_REDUCE_MEAN ? graph->ranks : 1,
                     .self = options->self};

    x.in = gw_graph_buffer_tiled(graph, "in", GW_CALLER, type, stripes->lengths, stripes->tiles);
    x.out = gw_graph_buffer_like(graph, "out", GW_CALLER, x.in);
    if (options->codec != GW_CODEC_NONE) {
        x.coding = gw_graph_add_coding(graph, options, type);
        x.value_residual = gw_graph_buffer_like(graph, "value residual", GW_STATE, x.in);
        x.total_residual = gw_graph_buffer_like(graph, "total residual", GW_STATE, x.in);
    }
    return x;
}

static gw_status build(const gw_exchange *x)
{
    if (x->graph->ranks == 1) {
        for (int tile = 0; tile < x->stripes->tiles; tile++)
            gw_graph_transfer(x->graph, gw_tile(x->out, 0, tile), gw_tile(x->in, 0, tile));
        return gw_graph_status(x->graph);
    }
    gw_partial *work = gw_zeroed((size_t)x->graph->ranks, sizeof *work);
    if (work == NULL)
        return gw_fail_memory("an allreduce's graph");
    gw_build_striped(x, work);
    free(work);
    return gw_graph_status(x->graph);
}

gw_status gw_build_allreduce(gw_graph *graph, size_t count, gw_dtype type,
                             const gw_options *options, gw_allreduce_buffers *buffers)
{
    gw_status status = gw_check_allreduce(count, type, options);
    if (status != GW_OK)
        return status;

    const size_t size = gw_dtype_size(type);
    const size_t chunk = chunk_bytes(count * size, graph->ranks, options) / size;
    gw_stripes stripes;
    status = gw_stripes_make(count, options->block, chunk, graph->ranks, &stripes);
    if (status == GW_OK) {
        const gw_exchange x = declare(graph, &stripes, type, options);
        *buffers = (gw_allreduce_buffers){x.in, x.out, x.value_residual, x.total_residual};
        status = build(&x);
    }
    gw_stripes_free(&stripes);
    return status;
}
