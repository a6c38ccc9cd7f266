#include "tests/support/simulation.h"

#include "base/dtype.h"
#include "graphs/ir/graph.h"
#include "tests/support/testing.h"
#include "tests/support/values.h"

static gw_options options_of(simulation_setup setup)
{
    gw_options options = gw_options_default();
    /* The same machine wherever the test runs, and quicker to load than a real one. */
    assert_ok(gw_options_parse(&options, "topology='core:64 pu:1' threads=1", GW_SCOPE_TOPOLOGY));
    assert_ok(gw_options_parse(&options, setup.options, GW_SCOPE_ALLREDUCE | GW_SCOPE_TOPOLOGY));
    return options;
}

gw_graph *simulation_graph(simulation_setup setup, gw_collective_buffers *buffers)
{
    const gw_options options = options_of(setup);
    const gw_collective allreduce = {GW_ALLREDUCE, setup.type, setup.count};
    gw_collective_buffers unwanted;
    gw_topology *topology;
    gw_graph *graph;

    assert_ok(gw_graph_create(setup.ranks, &graph));
    assert_ok(gw_topology_plan(setup.ranks, &options, &topology));
    assert_ok(gw_build_collective(graph, topology, &allreduce, &options,
                                  buffers != NULL ? buffers : &unwanted));
    gw_topology_destroy(topology);
    return graph;
}

size_t graph_bytes_moved(const gw_graph *graph)
{
    size_t bytes = 0;

    for (const gw_node *node = graph->nodes.at; node < graph->nodes.at + graph->nodes.count;
         node++) {
        const gw_tile_info tile = gw_graph_tile_info(graph, gw_graph_operands(graph, node)->tile);
        bytes += node->kind == GW_NODE_TRANSFER ? tile.count * gw_dtype_size(tile.type) : 0;
    }
    return bytes;
}

simulation simulation_open(simulation_setup setup)
{
    simulation s = {
        .setup = setup,
        .bytes = setup.count * value_size(setup.type),
        .in = must_allocate((size_t)setup.ranks, sizeof(void *)),
        .out = must_allocate((size_t)setup.ranks, sizeof(void *)),
    };

    s.graph = simulation_graph(setup, &s.buffers);
    assert_ok(gw_interpreter_create(s.graph, setup.seed, &s.interpreter));
    for (int rank = 0; rank < setup.ranks; rank++) {
        s.in[rank] = values_new(setup.type, setup.count);
        s.out[rank] = setup.in_place ? s.in[rank] : values_new(setup.type, setup.count);
        assert_ok(gw_interpreter_bind(s.interpreter, rank, s.buffers.in, s.in[rank]));
        assert_ok(gw_interpreter_bind(s.interpreter, rank, s.buffers.out, s.out[rank]));
    }
    return s;
}

void simulation_close(simulation *s)
{
    for (int rank = 0; rank < s->setup.ranks; rank++) {
        if (!s->setup.in_place)
            free(s->out[rank]);
        free(s->in[rank]);
    }
    free(s->in);
    free(s->out);
    gw_interpreter_destroy(s->interpreter);
    gw_graph_destroy(s->graph);
}

void simulation_step(simulation *s)
{
    /* All ones is NaN, which shows an output that is read, or never written. */
    for (int rank = 0; rank < s->setup.ranks && !s->setup.in_place; rank++)
        memset(s->out[rank], 0xff, s->bytes);
    assert_ok(gw_interpreter_step(s->interpreter, NULL, NULL));
    for (int rank = 1; rank < s->setup.ranks; rank++)
        if (memcmp(s->out[rank], s->out[0], s->bytes) != 0)
            fail_msg("ranks 0 and %d of %d differ, with %zu values and \"%s\"", rank,
                     s->setup.ranks, s->setup.count, s->setup.options);
}

static void add_residual(const simulation *s, gw_buffer residual, double divisor, double *held)
{
    if (residual.id == 0)
        return;
    const gw_buffer_info *buffer = &s->graph->buffers.at[residual.id - 1];

    for (int rank = 0; rank < s->setup.ranks; rank++) {
        for (int tile = 0; tile < buffer->tiles; tile++) {
            const void *values =
                gw_interpreter_state(s->interpreter, gw_tile(residual, rank, tile));
            const size_t first = buffer->starts[tile];
            for (size_t i = first; values != NULL && i < buffer->starts[tile + 1]; i++)
                held[i] += value_at(buffer->type, values, i - first) / divisor;
        }
    }
}

void simulation_residuals(const simulation *s, double *held)
{
    const bool mean = options_of(s->setup).op == GW_REDUCE_MEAN;

    memset(held, 0, s->setup.count * sizeof *held);
    add_residual(s, s->buffers.state[GW_VALUE_RESIDUAL], mean ? s->setup.ranks : 1, held);
    add_residual(s, s->buffers.state[GW_TOTAL_RESIDUAL], 1, held);
}
