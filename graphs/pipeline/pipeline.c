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

#include <stdlib.h>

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
    int replica;
} builder;

static int rank_of(const builder *b, int stage)
{
    return gw_layout_rank(b->layout, b->replica, stage);
}

/* Bytes, and values that a codec would not make smaller, travel as they are. */
static gw_coding coding_for(gw_graph *graph, const gw_options *options, const gw_layer *boundary)
{
    if (options->codec == GW_CODEC_NONE || boundary->type == GW_BYTE)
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

static channel open_channel(const builder *b, gw_stage_pass from, int to, gw_coding coding)
{
    const gw_layer *boundary = &b->layout->boundaries[GW_MIN(from.stage, to)];
    const bool forward = from.kind == GW_PASS_FORWARD;
    channel c = {from.stage, to, coding};

    /* One tile travels while the next is filled. With a codec it is the code that travels. */
    c.sends = add_ring(b, boundary, from.stage, forward ? "outputs" : "input gradients",
                       coding.id != 0 ? 1 : 2);
    c.receives = add_ring(b, boundary, to, forward ? "inputs" : "output gradients",
                          gw_schedule_in_flight(&b->layout->schedule, from, to));
    return c;
}

static gw_ref ring_tile(const builder *b, gw_buffer ring, int stage, int microbatch)
{
    const int tiles = GW_MAX(gw_graph_tiles(b->graph, ring), 1); /* 0 if the graph has failed */
    return gw_tile(ring, rank_of(b, stage), microbatch % tiles);
}

static void send_boundary(const builder *b, const channel *c, int microbatch)
{
    const gw_ref src = ring_tile(b, c->sends, c->from, microbatch);
    const gw_ref dst = ring_tile(b, c->receives, c->to, microbatch);

    if (c->coding.id == 0) {
        gw_graph_transfer(b->graph, dst, src);
        return;
    }
    /* A neighbour waits for it, so the encoding goes before the next pass. */
    const gw_ref code =
        gw_graph_encode_as(b->graph, (gw_encoding){c->coding, src, .forwards = true});
    gw_graph_decode(b->graph, c->coding, dst,
                    dst.rank != src.rank ? gw_graph_send(b->graph, dst.rank, code) : code);
}

static void add_pass(const builder *b, size_t index, gw_pass_kind kind)
{
    const int stage = b->layout->schedule.turns[index].station.stage;
    const int m = b->layout->schedule.turns[index].microbatch;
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
    gw_graph_compute(b->graph, b->kernels[kind], (int64_t)(index * GW_PASS_KINDS + kind), operands,
                     OPERANDS);
    if (out != NULL)
        send_boundary(b, out, m);
}

static void add_turn(const builder *b, size_t index)
{
    const gw_pass_kind kind = b->layout->schedule.turns[index].station.kind;

    add_pass(b, index, kind);
    /* A weight pass that the schedule does not place runs while the gradient travels. */
    if (kind == b->layout->schedule.last_kind && kind != b->last_kind)
        add_pass(b, index, GW_PASS_WEIGHT);
}

static gw_kernel add_kernel(gw_graph *graph, const char *name, const gw_pass_kernel *k)
{
    return k->on_gpu != NULL ? gw_graph_cuda_kernel(graph, name, k->on_host, k->on_gpu, k->context)
                             : gw_graph_kernel(graph, name, k->on_host, k->context);
}

gw_status gw_build_pipeline(gw_graph *graph, const gw_layout *layout, const gw_options *options,
                            const gw_pass_kernel *kernel)
{
    const gw_schedule *schedule = &layout->schedule;
    const int boundaries = schedule->stages - 1;
    channel *channels = gw_zeroed(2 * (size_t)boundaries, sizeof *channels);
    if (channels == NULL)
        return gw_fail_memory("a pipeline's boundaries");

    builder b = {.graph = graph,
                 .layout = layout,
                 .last_kind = kernel->last_kind,
                 .token = gw_graph_buffer(graph, "token", GW_STATE, 1, GW_BYTE, 0),
                 .activations = channels,
                 .gradients = channels + boundaries};
    for (gw_pass_kind kind = GW_PASS_FORWARD; kind <= b.last_kind; kind++)
        b.kernels[kind] = add_kernel(graph, gw_pass_name(kind), kernel);
    for (int i = 0; i < boundaries; i++) {
        const gw_coding coding = coding_for(graph, options, &layout->boundaries[i]);
        b.activations[i] = open_channel(&b, (gw_stage_pass){i, GW_PASS_FORWARD}, i + 1, coding);
        b.gradients[i] = open_channel(&b, (gw_stage_pass){i + 1, GW_PASS_BACKWARD}, i, coding);
    }

    /* Replicas exchange nothing here, so a rank declares only its own, and hashes what all share.
     */
    const uint64_t hash =
        gw_hash(gw_hash(graph->hash, schedule->turns, schedule->count * sizeof *schedule->turns),
                layout->ranks, (size_t)graph->ranks * sizeof *layout->ranks);
    for (int i = 0; i < graph->ranks && gw_graph_ok(graph); i++) {
        b.replica = i / schedule->lanes;
        if (graph->kept == GW_ALL_RANKS ? i % schedule->lanes == 0
                                        : layout->ranks[i] == graph->kept)
            for (size_t turn = 0; turn < schedule->count; turn++)
                add_turn(&b, turn);
    }
    graph->hash = hash;
    free(channels);
    return gw_graph_status(graph);
}

static void *buffer_of(const gw_call *call, int operand)
{
    void *data = gw_call_data(call, operand);
    return data != gw_call_data(call, TOKEN) ? data : NULL;
}

gw_scheduled_pass gw_pipeline_pass(const gw_layout *layout, const gw_call *call, gw_pass *pass)
{
    gw_scheduled_pass turn = layout->schedule.turns[gw_call_argument(call) / GW_PASS_KINDS];
    const bool forward = turn.station.kind == GW_PASS_FORWARD;

    turn.station.kind = (gw_pass_kind)(gw_call_argument(call) % GW_PASS_KINDS);
    *pass = (gw_pass){.step = gw_call_step(call),
                      .microbatch = turn.microbatch,
                      .input = buffer_of(call, INPUT),
                      .output = forward ? buffer_of(call, OUTPUT) : NULL,
                      .output_gradient = forward ? NULL : buffer_of(call, OUTPUT),
                      .input_gradient = buffer_of(call, INPUT_GRADIENT)};
    return turn;
}
