/* Small graphs to declare nodes in, and the built-in allreduce. */
#ifndef GW_TESTS_GRAPHS_FIXTURE_H
#define GW_TESTS_GRAPHS_FIXTURE_H

#include "graphs/collectives/collective.h"
#include "graphs/ir/graph.h"
#include "tests/support/testing.h"

#include <gradweave/check.h>

enum {
    TILE = 8
};

typedef struct fixture {
    gw_graph *g;
    gw_buffer in, out;
} fixture;

/* The graph of the running test, so that its nodes can be written briefly. */
static fixture f;

static inline int close_graph(void **state)
{
    (void)state;
    gw_graph_destroy(f.g);
    f = (fixture){0};
    return 0;
}

/* Replaces `f` with a graph that has no nodes, and buffers of `tiles` tiles of TILE floats. */
static inline void open_graph_for(int kept, int ranks, int tiles)
{
    close_graph(NULL);
    assert_ok(gw_graph_create_for(ranks, kept, &f.g));
    f.in = gw_graph_buffer(f.g, "in", GW_CALLER, (size_t)tiles * TILE, GW_F32, TILE);
    f.out = gw_graph_buffer_like(f.g, "out", GW_CALLER, f.in);
}

static inline void open_graph(int ranks, int tiles)
{
    open_graph_for(GW_ALL_RANKS, ranks, tiles);
}

/* Hosts of up to three ranks, the same on every machine. Reading one is slow, so it is kept. */
static inline const gw_topology *topology_of(int ranks)
{
    static gw_topology *last;
    gw_text options = {0};

    if (last != NULL && last->ranks == ranks)
        return last;
    gw_topology_destroy(last);
    gw_text_add(&options, "topology=pu:3, hosts=%d", (ranks + 2) / 3);
    assert_ok(gw_topology_create(ranks, options.chars, &last));
    return last;
}

/* Replaces `f` with the library's own allreduce of floats. */
static inline gw_status open_allreduce(int ranks, size_t count, const char *options)
{
    gw_options parsed = gw_options_default();
    gw_collective_buffers buffers = {0};

    close_graph(NULL);
    assert_ok(gw_options_parse(&parsed, options, GW_SCOPE_ALLREDUCE));
    assert_ok(gw_graph_create(ranks, &f.g));
    const gw_collective allreduce = {GW_ALLREDUCE, GW_F32, count};
    const gw_status status =
        gw_build_collective(f.g, topology_of(ranks), &allreduce, &parsed, &buffers);
    f.in = buffers.in;
    f.out = buffers.out;
    return status;
}

static inline gw_status check_allreduce(void)
{
    return gw_graph_check_allreduce(f.g, f.in, f.out);
}

static inline gw_ref in(int rank)
{
    return gw_tile(f.in, rank, 0);
}

static inline gw_ref out(int rank)
{
    return gw_tile(f.out, rank, 0);
}

static inline gw_ref temporary(int rank)
{
    return gw_graph_temporary(f.g, rank, TILE, GW_F32);
}

static inline gw_coding coding(const char *options)
{
    return gw_graph_coding(f.g, GW_F32, options);
}

static inline int do_nothing(gw_call *call, void *context)
{
    (void)call;
    (void)context;
    return 0;
}

/* Declares a kernel of the caller's, with one operand. */
static inline void compute(const char *name, gw_operand operand)
{
    gw_graph_compute(f.g, gw_graph_kernel(f.g, name, do_nothing, NULL), 0, &operand, 1);
}

#define graph_test(function) cmocka_unit_test_teardown(function, close_graph)

#endif
