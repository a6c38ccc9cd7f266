/* A small declared exchange: every rank passes its values to the next. */
#ifndef GW_TESTS_RUNTIME_SHIFT_H
#define GW_TESTS_RUNTIME_SHIFT_H

#include "tests/support/tensors.h"

#include <gradweave/plan.h>

typedef struct shift {
    gw_plan *plan;
    gw_buffer from, to;
    gw_port fill, take; /* this rank's, before and after the transfer, if asked for */
    tensor sent, received;
} shift;

static inline int next_rank(int rank)
{
    return (rank + 1) % world_size;
}

static inline int previous_rank(int rank)
{
    return (rank + world_size - 1) % world_size;
}

static inline gw_graph *world_graph(void)
{
    gw_graph *graph = NULL;
    assert_ok(gw_graph_create(world_size, &graph));
    return graph;
}

/* Takes the graph. */
static inline gw_plan *plan_of(gw_engine *engine, gw_graph *graph, const char *options)
{
    gw_plan *plan = NULL;
    assert_ok(gw_plan_create(engine, graph, options, &plan));
    gw_graph_destroy(graph);
    return plan;
}

/* A port on the first tile of every rank. Returns this rank's. */
static inline gw_port declare_ports(gw_graph *graph, const char *name, gw_buffer buffer,
                                    gw_access access)
{
    gw_port mine = {0};
    for (int rank = 0; rank < world_size; rank++) {
        const gw_port port =
            gw_graph_port(graph, name, &(gw_operand){gw_tile(buffer, rank, 0), access}, 1);
        if (rank == world_rank)
            mine = port;
    }
    return mine;
}

static inline gw_graph *shift_declare(shift *s, size_t count, bool with_ports)
{
    gw_graph *graph = world_graph();

    s->from = gw_graph_buffer(graph, "from", GW_CALLER, count, GW_F32, 0);
    s->to = gw_graph_buffer_like(graph, "to", GW_CALLER, s->from);
    if (with_ports)
        s->fill = declare_ports(graph, "fill", s->from, GW_WRITE);
    for (int rank = 0; rank < world_size; rank++)
        gw_graph_transfer(graph, gw_tile(s->to, next_rank(rank), 0), gw_tile(s->from, rank, 0));
    if (with_ports)
        s->take = declare_ports(graph, "take", s->to, GW_READ);
    return graph;
}

static inline shift shift_open(gw_engine *engine, size_t count, bool with_ports,
                               const char *options)
{
    shift s = {.sent = tensor_make(GW_F32, count), .received = tensor_make(GW_F32, count)};

    s.plan = plan_of(engine, shift_declare(&s, count, with_ports), options);
    assert_ok(gw_plan_bind(s.plan, s.from, s.sent.data));
    assert_ok(gw_plan_bind(s.plan, s.to, s.received.data));
    fill_pattern(s.sent, world_rank, 0);
    return s;
}

static inline void assert_shifted(const shift *s, int step)
{
    assert_pattern(s->received, previous_rank(world_rank) + 1, step);
}

static inline gw_status shift_close(shift *s)
{
    const gw_status status = gw_plan_destroy(s->plan);
    free(s->sent.data);
    free(s->received.data);
    return status;
}

enum {
    /* Values in a message that MPI does not send until its receiver is ready. */
    LARGE = 1 << 18
};

#endif
