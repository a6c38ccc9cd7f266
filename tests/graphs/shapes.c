/* Each algorithm's graph sends the messages that its name promises. */
#include "tests/graphs/messages.h"
#include "tests/support/cases.h"
#include "tests/support/simulation.h"

enum {
    MOST_RANKS = 33
};

/* A tile for each value, on a host where the ring is in rank order unless `options` name another.
 */
static gw_graph *graph_of(int ranks, int tiles, const char *options)
{
    gw_text text = {0};
    gw_text_add(&text, SMALL_HOST " block=1 chunk=4B %s", options);
    return simulation_graph((simulation_setup){ranks, (size_t)tiles, GW_F32, text.chars}, NULL);
}

static int ceil_log2(int n)
{
    int log = 0;
    while ((1 << log) < n)
        log++;
    return log;
}

static void a_ring_sends_evenly_and_only_to_the_next_rank(void **state)
{
    (void)state;
    for (int ranks = 1; ranks <= MOST_RANKS; ranks++) {
        gw_graph *graph = graph_of(ranks, ranks, "algo=ring");
        int sent[MOST_RANKS] = {0};
        message m;

        for (size_t at = 0; next_message(graph, &at, &m); sent[m.from]++)
            assert_int_equal(m.to, (m.from + 1) % ranks);
        for (int rank = 0; rank < ranks; rank++)
            assert_int_equal(sent[rank], 2 * (ranks - 1));
        gw_graph_destroy(graph);
    }
}

static void a_tree_has_two_children_and_logarithmic_height(void **state)
{
    (void)state;
    for (int ranks = 1; ranks <= MOST_RANKS; ranks++) {
        gw_graph *graph = graph_of(ranks, 1, "algo=tree");
        int parent[MOST_RANKS] = {0};
        int children[MOST_RANKS] = {0};
        int height[MOST_RANKS] = {0};
        size_t at = 0;
        message m = {0};

        for (int hop = 1; hop < ranks; hop++) {
            assert_true(next_message(graph, &at, &m));
            parent[m.from] = m.to;
            height[m.to] = GW_MAX(height[m.to], height[m.from] + 1);
            assert_true(++children[m.to] <= 2);
        }
        assert_int_equal(height[m.to], ceil_log2(ranks + 1) - 1);
        while (next_message(graph, &at, &m))
            assert_int_equal(m.from, parent[m.to]);
        assert_int_equal(count_messages(graph), 2 * (ranks - 1));
        gw_graph_destroy(graph);
    }
}

static void halving_takes_logarithmic_rounds_with_one_partner_each(void **state)
{
    (void)state;
    for (int ranks = 1; ranks <= MOST_RANKS; ranks++) {
        gw_graph *graph = graph_of(ranks, 1, "algo=halving");
        int round[MOST_RANKS] = {0};
        int rounds = 0;
        message m;

        for (size_t at = 0; next_message(graph, &at, &m);) {
            round[m.from] = round[m.to] = GW_MAX(round[m.from], round[m.to]) + 1;
            rounds = GW_MAX(rounds, round[m.to]);
        }
        assert_int_equal(rounds, 2 * ceil_log2(ranks));
        gw_graph_destroy(graph);
    }
}

static void check_hierarchy(int ranks, int hosts)
{
    gw_text text = {0};
    gw_topology *topology;
    int seen[2][2] = {0}; /* by whether it leaves its host, and whether it is coded */
    message m;

    gw_text_add(&text, SMALL_HOST " hosts=%d", hosts);
    assert_ok(gw_topology_create(ranks, text.chars, &topology));
    gw_text_add(&text, " algo=hierarchical codec=4bit");
    gw_graph *graph = graph_of(ranks, ranks, text.chars);
    for (size_t at = 0; next_message(graph, &at, &m);)
        seen[gw_topology_host(topology, m.from) != gw_topology_host(topology, m.to)][m.coded]++;

    /* Inside a host, values go up exactly, and the total comes down as it arrived. */
    const int inside = ranks * (ranks - hosts);
    assert_int_equal(seen[false][false], hosts > 1 ? inside : 2 * inside);
    assert_int_equal(seen[false][true], hosts > 1 ? inside : 0);
    assert_int_equal(seen[true][false], 0);
    assert_int_equal(seen[true][true], ranks * 2 * (hosts - 1));
    assert_int_equal(count_encodings(graph), hosts > 1 ? ranks * hosts : 0);
    gw_graph_destroy(graph);
    gw_topology_destroy(topology);
}

static void a_hierarchy_codes_only_between_hosts(void **state)
{
    (void)state;
    for (int ranks = 1; ranks <= 12; ranks++)
        for (int hosts = 1; hosts <= ranks; hosts++)
            check_hierarchy(ranks, hosts);
}

static void relays_carry_what_has_no_direct_route(void **state)
{
    gw_graph *direct = graph_of(8, 8, EIGHT_GPUS " algo=striped relay=off");
    gw_graph *relayed = graph_of(8, 8, EIGHT_GPUS " algo=striped relay=on");
    gw_topology *topology;
    size_t detours = 0;
    message m;

    (void)state;
    assert_ok(gw_topology_create(8, EIGHT_GPUS, &topology));
    for (size_t at = 0; next_message(direct, &at, &m);)
        detours += gw_topology_relay(topology, m.from, m.to) >= 0;
    for (size_t at = 0; next_message(relayed, &at, &m);)
        assert_int_equal(gw_topology_relay(topology, m.from, m.to), -1);
    assert_true(detours > 0);
    assert_int_equal(count_messages(relayed), count_messages(direct) + detours);
    gw_graph_destroy(direct);
    gw_graph_destroy(relayed);
    gw_topology_destroy(topology);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_ring_sends_evenly_and_only_to_the_next_rank),
        cmocka_unit_test(a_tree_has_two_children_and_logarithmic_height),
        cmocka_unit_test(halving_takes_logarithmic_rounds_with_one_partner_each),
        cmocka_unit_test(a_hierarchy_codes_only_between_hosts),
        cmocka_unit_test(relays_carry_what_has_no_direct_route),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
