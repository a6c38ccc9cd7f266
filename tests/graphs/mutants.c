/* Damages an allreduce at one node, and compares the checker's verdict with the interpreter's. */
#include "graphs/verify/interpreter.h"
#include "tests/graphs/fixture.h"

enum {
    RANKS = 4,
    COUNT = 128,
    REDIRECTIONS = 1500
};

/* 32 bits lose nothing, so the coded mean is exact too. */
static const char *const PLAIN = "algo=striped, op=mean, chunk=64";
static const char *const CODED = "algo=striped, op=mean, block=16, chunk=64, codec=32bit";

static bool runs_right(bool in_place)
{
    float inputs[RANKS][COUNT];
    float outputs[RANKS][COUNT];
    float means[COUNT] = {0};
    float(*results)[COUNT] = in_place ? inputs : outputs;
    gw_interpreter *interpreter;
    rng r = rng_seeded(1);

    assert_ok(gw_interpreter_create(f.g, 1, &interpreter));
    for (int rank = 0; rank < RANKS; rank++) {
        for (int i = 0; i < COUNT; i++) {
            inputs[rank][i] = (float)rng_below(&r, 1 << 16);
            outputs[rank][i] = NAN;
            means[i] += inputs[rank][i] / RANKS;
        }
        assert_ok(gw_interpreter_bind(interpreter, rank, f.in, inputs[rank]));
        assert_ok(gw_interpreter_bind(interpreter, rank, f.out, results[rank]));
    }
    assert_ok(gw_interpreter_step(interpreter, NULL, NULL));
    gw_interpreter_destroy(interpreter);

    for (int i = 0; i < RANKS * COUNT; i++)
        if (results[i / COUNT][i % COUNT] != means[i % COUNT])
            return false;
    return true;
}

/* Returns whether the checker accepts the graph. */
static bool judge(const char *options)
{
    for (f.g->declared = 0; f.g->declared < f.g->nodes.count; f.g->declared++)
        f.g->nodes.at[f.g->declared].number = f.g->declared;

    const gw_status status = check_allreduce();
    if (status != GW_OK)
        assert_fails(status, GW_ERR_GRAPH, "node ");
    if (gw_graph_check(f.g) != GW_OK)
        return false;

    /* A codec that loses nothing hides faults of residuals, which the checker still sees. */
    const bool right = runs_right(false) && runs_right(true);
    if (status == GW_OK || options == PLAIN)
        assert_int_equal(right, status == GW_OK);
    return status == GW_OK;
}

static size_t open_sound(const char *options)
{
    assert_ok(open_allreduce(RANKS, COUNT, options));
    return f.g->nodes.count;
}

static void drop_each_node(const char *options)
{
    const size_t nodes = open_sound(options);

    assert_true(judge(options));
    for (size_t n = 0; n < nodes; n++) {
        open_sound(options);
        gw_node *node = &f.g->nodes.at[n];
        memmove(node, node + 1, (--f.g->nodes.count - n) * sizeof *node);
        assert_false(judge(options));
    }
}

static void repeat_each_node(const char *options)
{
    const size_t nodes = open_sound(options);
    size_t accepted = 0;

    for (size_t n = 0; n < nodes; n++) {
        open_sound(options);
        assert_true(gw_array_reserve(&f.g->nodes, 1));
        gw_node *node = &f.g->nodes.at[n];
        memmove(node + 1, node, (f.g->nodes.count++ - n) * sizeof *node);
        accepted += judge(options);
    }
    /* A second transfer is harmless; a second addition is not. */
    assert_in_range(accepted, 1, nodes - 1);
}

/* Whether declaring the node with `other` for its operand would have passed. */
static bool can_redirect(const gw_node *node, size_t operand, gw_ref other)
{
    const gw_operand *operands = gw_graph_operands(f.g, node);
    const gw_ref old = operands[operand].tile;
    const gw_tile_info a = gw_graph_tile_info(f.g, old);
    const gw_tile_info b = gw_graph_tile_info(f.g, other);

    if (gw_same_tile(old, other) || a.type != b.type || a.count != b.count)
        return false;
    return node->kind == GW_NODE_TRANSFER ? other.rank != operands[1 - operand].tile.rank
                                          : other.rank == old.rank;
}

static void redirect_operands(const char *options)
{
    rng r = rng_seeded(2);
    int accepted = 0;

    for (int i = 0; i < REDIRECTIONS; i++) {
        const size_t nodes = open_sound(options);
        const gw_node *node = &f.g->nodes.at[rng_below(&r, nodes)];
        const size_t operand = rng_below(&r, node->count);
        gw_ref other;
        do
            other = f.g->operands.at[rng_below(&r, f.g->operands.count)].tile;
        while (!can_redirect(node, operand, other));
        f.g->operands.at[node->first + operand].tile = other;
        accepted += judge(options);
    }
    assert_in_range(accepted, 1, REDIRECTIONS / 10);
}

static void no_node_can_be_dropped(void **state)
{
    (void)state;
    drop_each_node(PLAIN);
    drop_each_node(CODED);
}

static void repeated_nodes_are_judged_by_their_effect(void **state)
{
    (void)state;
    repeat_each_node(PLAIN);
    repeat_each_node(CODED);
}

static void redirected_nodes_are_judged_by_their_effect(void **state)
{
    (void)state;
    redirect_operands(PLAIN);
    redirect_operands(CODED);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        graph_test(no_node_can_be_dropped),
        graph_test(repeated_nodes_are_judged_by_their_effect),
        graph_test(redirected_nodes_are_judged_by_their_effect),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
