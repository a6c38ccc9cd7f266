/*
 * A schedule as a graph: its passes in the order of their starts, each followed by its transfer.
 *
 * Each direction of a boundary has a ring of tiles at either end. The receiver's has a tile for
 * every micro-batch from the start of the pass that makes it to the end of the last that reads it.
 * So a receive is posted before its values are even computed, and memory is what the schedule
 * holds, however many micro-batches there are.
 */
#include "graphs/pipeline/pipeline.h"

#include "base/dtype.h"
#include "graphs/ir/builtins.h"
#include "graphs/ir/parts.h"

/* A pass's operands. Where it has no such buffer, the token stands in. */
enum {
    TOKEN, /* which every pass updates, so that a rank's passes keep their order */
    INPUT,
    OUTPUT, /* or, on the way back, its gradient */
    INPUT_GRADIENT,
    OPERANDS
};

/* One direction of a boundary. */
typedef struct channel {
    int from, to; /* stages */
    gw_coding coding;
    gw_buffer sends, receives;
} channel;

typedef struct builder {
    gw_graph *graph;
    const gw_layout *layout;
    gw_pass_kind last_kind;
    gw_kernel kernels[GW_PASS_KINDS];
    gw_buffer token;
    channel *activations, *gradients; /* by boundary */
    int rank, replica;                /* whose part is being declared */
} builder;

static int rank_of(const builder *b, int stage)
{
    return gw_layout_rank(b->layout, b->replica, stage);
}

/* Bytes, integers, and values that a codec would not make smaller, travel as they are. */
static gw_coding coding_for(gw_graph *graph, const gw_options *options, const gw_layer *boundary)
{
    if (options->codec == GW_CODEC_NONE || !gw_dtype_is_float(boundary->type))
        return (gw_coding){0};

    const gw_coding coding = gw_graph_add_coding(graph, options, boundary->type);
    const bool pays =
        coding.id != 0 && gw_codec_bytes(&graph->codings.at[coding.id - 1], boundary->count) <
                              boundary->count * gw_dtype_size(boundary->type);
    return pays ? coding : (gw_coding){0};
}

static gw_buffer add_ring(const builder *b, const gw_layer *boundary, int stage, const char *what,
                          int tiles)
{
    gw_text name = {0};

    gw_text_add(&name, "stage %d's %s", stage, what);
    return gw_graph_buffer(b->graph, name.chars, GW_SCRATCH, (size_t)tiles * boundary->count,
                           boundary->type, boundary->count);
}

static channel open_channel(const builder *b, int from, int to, gw_coding coding)
{
    const gw_layer *boundary = &b->layout->boundaries[GW_MIN(from, to)];
    const bool forward = from < to;
    const gw_pass_kind kind = forward ? GW_PASS_FORWARD : GW_PASS_BACKWARD;
    channel c = {from, to, coding};

    /* One tile travels while the next is filled. With a codec it is the code that travels. */
    c.sends = add_ring(b, boundary, from, forward ? "outputs" : "input gradients",
                       coding.id != 0 ? 1 : 2);
    c.receives = add_ring(b, boundary, to, forward ? "inputs" : "output gradients",
                          gw_schedule_in_flight(&b->layout->schedule, kind, from, to));
    return c;
}

static gw_ref ring_tile(const builder *b, gw_buffer ring, int stage, int microbatch)
{
    const int tiles = GW_MAX(gw_graph_tiles(b->graph, ring), 1); /* 0 if the graph has failed */
    return gw_tile(ring, rank_of(b, stage), microbatch % tiles);
}

/* Declares the rank's ends, if any, of a micro-batch's way through a channel. */
static void cross_boundary(const builder *b, const channel *c, int microbatch)
{
    const gw_route route = {rank_of(b, c->from), rank_of(b, c->to), .via = -1};
    const gw_ref src = ring_tile(b, c->sends, c->from, microbatch);
    const gw_ref dst = ring_tile(b, c->receives, c->to, microbatch);
    const size_t count = b->layout->boundaries[GW_MIN(c->from, c->to)].count;
    gw_ref code = gw_no_tile();

    if (c->coding.id == 0) {
        gw_graph_move(b->graph, b->rank, route, dst, src, (gw_tile_info){0});
        return;
    }
    /* A neighbour waits for the code, so the encoding goes before the next pass. */
    if (b->rank == route.from)
        code = gw_graph_encode_as(b->graph, (gw_encoding){c->coding, src, .forwards = true});
    if (route.from != route.to)
        code = gw_graph_move(b->graph, b->rank, route, gw_no_tile(), code,
                             gw_code_shape(&b->graph->codings.at[c->coding.id - 1], count));
    if (b->rank == route.to)
        gw_graph_decode(b->graph, c->coding, dst, code);
}

static void add_pass(const builder *b, int index, gw_pass_kind kind)
{
    const int stage = b->layout->schedule.passes[index].stage;
    const int m = b->layout->schedule.passes[index].microbatch;
    const bool has_input = stage > 0;
    const bool has_output = stage < b->layout->schedule.stages - 1;
    const gw_operand token = gw_update(gw_tile(b->token, rank_of(b, stage), 0));
    gw_operand operands[OPERANDS] = {token, token, token, token};
    const channel *out = NULL;

    if (has_input)
        operands[INPUT] = gw_read(ring_tile(b, b->activations[stage - 1].receives, stage, m));
    if (has_output && kind != GW_PASS_FORWARD)
        operands[OUTPUT] = gw_read(ring_tile(b, b->gradients[stage].receives, stage, m));
    if (has_output && kind == GW_PASS_FORWARD) {
        out = &b->activations[stage];
        operands[OUTPUT] = gw_write(ring_tile(b, out->sends, stage, m));
    }
    if (has_input && kind == GW_PASS_BACKWARD) {
        out = &b->gradients[stage - 1];
        operands[INPUT_GRADIENT] = gw_write(ring_tile(b, out->sends, stage, m));
    }
    if (token.tile.rank == b->rank)
        gw_graph_compute(b->graph, b->kernels[kind], (int64_t)index * GW_PASS_KINDS + kind,
                         operands, OPERANDS);
    if (out != NULL)
        cross_boundary(b, out, m);
}

/* Merges the passes of the rank and of its two neighbours, whose results it receives. */
static void declare_part(void *context, int rank)
{
    builder *b = context;
    const gw_schedule *schedule = &b->layout->schedule;
    const int place = gw_layout_place(b->layout, rank);
    const int ranks = schedule->ranks;
    int next[] = {schedule->firsts[(place + ranks - 1) % ranks], schedule->firsts[place % ranks],
                  schedule->firsts[(place + 1) % ranks]};

    b->rank = rank;
    b->replica = place / ranks;
    for (int i; (i = GW_MIN(next[0], GW_MIN(next[1], next[2]))) < schedule->count;) {
        const gw_scheduled_pass *pass = &schedule->passes[i];
        for (size_t k = 0; k < GW_LENGTH(next); k++)
            next[k] = next[k] == i ? pass->next : next[k];
        add_pass(b, i, pass->kind);
        /* A weight pass that the schedule does not place runs while the gradient travels. */
        if (pass->kind == schedule->last_kind && pass->kind != b->last_kind)
            add_pass(b, i, GW_PASS_WEIGHT);
    }
}

gw_status gw_build_pipeline(gw_graph *graph, const gw_layout *layout, const gw_options *options,
                            const gw_pass_kernel *kernel)
{
    const gw_schedule *schedule = &layout->schedule;
    const int boundaries = schedule->stages - 1;
    GW_AUTOFREE channel *channels = gw_zeroed(2 * (size_t)boundaries, sizeof *channels);
    if (channels == NULL)
        return gw_fail_memory("a pipeline's boundaries");

    builder b = {.graph = graph,
                 .layout = layout,
                 .last_kind = kernel->last_kind,
                 .token = gw_graph_buffer(graph, "token", GW_STATE, 1, GW_BYTE, 0),
                 .activations = channels,
                 .gradients = channels + boundaries};
    graph->is_timed = true;
    for (gw_pass_kind kind = GW_PASS_FORWARD; kind <= b.last_kind; kind++)
        b.kernels[kind] =
            kernel->on_gpu != NULL
                ? gw_graph_cuda_kernel(graph, gw_pass_name(kind), kernel->on_host, kernel->on_gpu,
                                       kernel->context)
                : gw_graph_kernel(graph, gw_pass_name(kind), kernel->on_host, kernel->context);
    for (int i = 0; i < boundaries; i++) {
        const gw_coding coding = coding_for(graph, options, &layout->boundaries[i]);
        b.activations[i] = open_channel(&b, i, i + 1, coding);
        b.gradients[i] = open_channel(&b, i + 1, i, coding);
    }

    const uint64_t order =
        gw_hash(0, schedule->passes, (size_t)schedule->count * sizeof *schedule->passes);
    gw_graph_add_parts(graph, gw_hash(order, layout->ranks, (size_t)graph->ranks * sizeof(int)),
                       declare_part, &b);
    return gw_graph_status(graph);
}

static void *buffer_of(const gw_call *call, int operand)
{
    void *data = gw_call_data(call, operand);
    return data != gw_call_data(call, TOKEN) ? data : NULL;
}

gw_scheduled_pass gw_pipeline_pass(const gw_layout *layout, const gw_call *call, gw_pass *pass)
{
    gw_scheduled_pass scheduled = layout->schedule.passes[gw_call_argument(call) / GW_PASS_KINDS];
    const bool forward = scheduled.kind == GW_PASS_FORWARD;

    scheduled.kind = (gw_pass_kind)(gw_call_argument(call) % GW_PASS_KINDS);
    *pass = (gw_pass){.step = gw_call_step(call),
                      .microbatch = scheduled.microbatch,
                      .input = buffer_of(call, INPUT),
                      .output = forward ? buffer_of(call, OUTPUT) : NULL,
                      .output_gradient = forward ? NULL : buffer_of(call, OUTPUT),
                      .input_gradient = buffer_of(call, INPUT_GRADIENT)};
    return scheduled;
}
