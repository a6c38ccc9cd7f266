/* Large graphs pass, and those past a limit are refused. */
#include "tests/graphs/fixture.h"

#define assert_refused(words) assert_fails(gw_graph_status(f.g), GW_ERR_GRAPH, words)

static void an_allreduce_of_512_ranks_passes(void **state)
{
    (void)state;
    assert_ok(open_allreduce(512, 25557032, "codec=1bit, algo=striped"));
    assert_true(f.g->nodes.count > 1000000);
    assert_ok(check_allreduce());
}

static void an_allreduce_of_more_than_2_to_the_32_values_passes(void **state)
{
    (void)state;
    const size_t count = ((size_t)1 << 32) + 5;

    assert_ok(open_allreduce(3, count, "codec=1bit, op=mean"));
    assert_ok(check_allreduce());
    const gw_buffer_info *buffer = gw_graph_find_buffer(f.g, f.out.id);
    assert_int_equal(buffer->starts[buffer->tiles], count);
}

/* A table of every tile on every rank would have 2^41 entries. */
static void untouched_tiles_cost_the_checks_nothing(void **state)
{
    (void)state;
    open_graph(GW_MAX_RANKS, 1 << 20);
    gw_graph_transfer(f.g, gw_tile(f.out, GW_MAX_RANKS - 1, (1 << 20) - 1), in(0));
    assert_ok(gw_graph_check(f.g));
    assert_fails(check_allreduce(), GW_ERR_GRAPH, "no node writes \"out\"[0] on rank 0");
}

static void ranks_are_limited(void **state)
{
    (void)state;
    assert_fails(gw_graph_create(0, &f.g), GW_ERR_ARGUMENT, "1 to 1048576 ranks, not 0");
    assert_fails(gw_graph_create(GW_MAX_RANKS + 1, &f.g), GW_ERR_ARGUMENT, "not 1048577");
    assert_null(f.g);
}

static void nodes_are_limited(void **state)
{
    (void)state;
    open_graph(2, 1);
    f.g->declared = GW_MAX_NODES - 1; /* to spare the test a gigabyte of nodes */
    gw_graph_send(f.g, 1, in(0));
    assert_ok(gw_graph_status(f.g));
    assert_int_equal(gw_graph_send(f.g, 1, in(0)).buffer, 0);
    assert_refused("the limit of 16777216 nodes");
}

static void tiles_are_limited(void **state)
{
    (void)state;
    open_graph(1, 1);
    gw_graph_buffer(f.g, "b", GW_CALLER, SIZE_MAX, GW_BYTE, 1);
    assert_refused("the limit of 16777216 tiles");

    open_graph(1, 1);
    gw_graph_buffer(f.g, "b", GW_CALLER, GW_MAX_TILES - 3, GW_BYTE, 1);
    temporary(0);
    assert_ok(gw_graph_status(f.g));
    temporary(0);
    assert_refused("the limit of 16777216 tiles");
}

static void a_tiles_bytes_are_limited(void **state)
{
    (void)state;
    const size_t most = GW_MAX_TILE_BYTES / sizeof(float);

    open_graph(1, 1);
    const gw_ref largest = gw_graph_temporary(f.g, 0, most, GW_F32);
    assert_ok(gw_graph_status(f.g));
    gw_graph_encode(f.g, coding("codec=32bit"), largest, gw_no_tile());
    assert_refused("the limit of 1073741824 bytes");

    open_graph(1, 1);
    gw_graph_buffer(f.g, "b", GW_CALLER, most + 1, GW_F32, 0);
    assert_refused("\"b\": a tile of 268435457");

    /* Their sum wraps round to 1. */
    open_graph(1, 1);
    gw_graph_buffer_tiled(f.g, "b", GW_CALLER, (size_t[]){2, SIZE_MAX}, 2, GW_BYTE);
    assert_refused("the limit of 1073741824 bytes");
}

static void operands_are_limited(void **state)
{
    (void)state;
    static gw_operand operands[GW_MAX_OPERANDS + 1];

    open_graph(1, GW_MAX_OPERANDS + 1);
    for (int i = 0; i <= GW_MAX_OPERANDS; i++)
        operands[i] = gw_update(gw_tile(f.in, 0, i));
    gw_graph_port(f.g, "all", operands, GW_MAX_OPERANDS);
    assert_ok(gw_graph_check(f.g));
    gw_graph_port(f.g, "more", operands, GW_MAX_OPERANDS + 1);
    assert_refused("node 1 (more): a node has 1 to 4096 operands, not 4097");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        graph_test(an_allreduce_of_512_ranks_passes),
        graph_test(an_allreduce_of_more_than_2_to_the_32_values_passes),
        graph_test(untouched_tiles_cost_the_checks_nothing),
        graph_test(ranks_are_limited),
        graph_test(nodes_are_limited),
        graph_test(tiles_are_limited),
        graph_test(a_tiles_bytes_are_limited),
        graph_test(operands_are_limited),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
