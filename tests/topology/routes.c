/* Relays, and the transfers that follow them. */
#include "graphs/ir/graph.h"
#include "tests/topology/fixtures.h"
#include "topology/topology.h"

/* HeterComm's rule, on hosts of eight ranks each. */
static int expected_relay(int from, int to)
{
    const int partner = from ^ 4;
    return to / 4 == partner / 4 && to != partner ? partner : -1;
}

static void assert_hetercomm_routes(const gw_topology *t)
{
    for (int from = 0; from < t->ranks; from++)
        for (int to = 0; to < t->ranks; to++)
            assert_int_equal(gw_topology_relay(t, from, to), expected_relay(from, to));
}

static void eight_gpus_give_hetercomms_routes(void **state)
{
    gw_topology *t = planned(24, EIGHT_GPUS ", hosts=3");

    (void)state;
    assert_int_equal(gw_topology_relay(t, 1, 7), 5);
    assert_hetercomm_routes(t);

    /* Real hosts double some links, which must not draw other senders onto them. */
    t->machines->links[0][3] = t->machines->links[3][0] = 50000;
    t->machines->links[3][7] = t->machines->links[7][3] = 50000;
    assert_hetercomm_routes(t);
    gw_topology_destroy(t);
}

static void a_relay_needs_a_rank_on_its_gpu(void **state)
{
    gw_topology *t = planned(3, EIGHT_GPUS);

    (void)state;
    assert_by_rank(t, gw_topology_gpu, 0, 2, 5);
    assert_int_equal(gw_topology_relay(t, 0, 2), -1);
    gw_topology_destroy(t);

    t = planned(5, EIGHT_GPUS);
    assert_by_rank(t, gw_topology_gpu, 0, 1, 3, 4, 6);
    assert_int_equal(gw_topology_relay(t, 0, 4), 3);
    assert_int_equal(gw_topology_relay(t, 1, 3), 0); /* the other way round, for want of GPU 5 */
    gw_topology_destroy(t);
}

static void switched_or_unlinked_gpus_need_no_relay(void **state)
{
    static const char *const hosts[] = {HOST("nvswitch.xml"), TWO_SOCKETS, "topology=pu:4"};

    (void)state;
    for (size_t i = 0; i < LENGTH(hosts); i++) {
        gw_topology *t = planned(3, hosts[i]);
        assert_int_equal(t->machines->links[0][2], i == 0 ? 50000 : 0);
        for (int pair = 0; pair < 9; pair++)
            assert_int_equal(gw_topology_relay(t, pair / 3, pair % 3), -1);
        gw_topology_destroy(t);
    }
}

static void assert_hop(const gw_graph *graph, size_t node, int from, int to)
{
    const gw_operand *operands = &graph->operands.at[graph->nodes.at[node].first];

    assert_int_equal(graph->nodes.at[node].kind, GW_NODE_TRANSFER);
    assert_int_equal(operands[1].tile.rank, from);
    assert_int_equal(operands[0].tile.rank, to);
}

static void a_reply_retraces_its_request(void **state)
{
    gw_topology *t = planned(8, EIGHT_GPUS);
    gw_graph *graph = NULL;

    (void)state;
    assert_ok(gw_graph_create(8, &graph));
    const gw_buffer data = gw_graph_buffer(graph, "data", GW_CALLER, 5, GW_F32, 0);
    gw_graph_route(graph, t, gw_tile(data, 7, 0), gw_tile(data, 1, 0));
    gw_graph_route_reply(graph, t, gw_tile(data, 1, 0), gw_tile(data, 7, 0));
    gw_graph_route(graph, t, gw_tile(data, 5, 0), gw_tile(data, 1, 0));
    assert_ok(gw_graph_status(graph));

    assert_int_equal(graph->nodes.count, 5);
    assert_hop(graph, 0, 1, 5);
    assert_hop(graph, 1, 5, 7);
    assert_hop(graph, 2, 7, 5);
    assert_hop(graph, 3, 5, 1);
    assert_hop(graph, 4, 1, 5);
    gw_graph_destroy(graph);
    gw_topology_destroy(t);
}

static void assert_route_fails(const gw_topology *t, int ranks, int to, const char *words)
{
    gw_graph *graph = NULL;

    assert_ok(gw_graph_create(ranks, &graph));
    const gw_buffer data = gw_graph_buffer(graph, "data", GW_CALLER, 5, GW_F32, 0);
    gw_graph_route(graph, t, gw_tile(data, to, 0), gw_tile(data, 0, 0));
    assert_fails(gw_graph_status(graph), GW_ERR_GRAPH, words);
    gw_graph_destroy(graph);
}

static void a_bad_route_fails_the_graph(void **state)
{
    gw_topology *t = planned(8, EIGHT_GPUS);

    (void)state;
    assert_route_fails(NULL, 8, 1, "the topology is NULL");
    assert_route_fails(t, 4, 1, "the topology has 8 ranks, but the graph has 4");
    assert_route_fails(t, 8, 11, "11");
    gw_topology_destroy(t);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(eight_gpus_give_hetercomms_routes),
        cmocka_unit_test(a_relay_needs_a_rank_on_its_gpu),
        cmocka_unit_test(switched_or_unlinked_gpus_need_no_relay),
        cmocka_unit_test(a_reply_retraces_its_request),
        cmocka_unit_test(a_bad_route_fails_the_graph),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
