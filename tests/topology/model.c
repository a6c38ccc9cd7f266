/* Models of jobs that are only planned. */
#include "tests/topology/fixtures.h"
#include "topology/topology.h"

static int package_of(const gw_topology *topology, int rank)
{
    return topology->places[rank].package;
}

static int numa_node_of(const gw_topology *topology, int rank)
{
    return topology->places[rank].numa_node;
}

static int nic_of(const gw_topology *topology, int rank)
{
    return topology->places[rank].nic;
}

static void ranks_spread_over_a_synthetic_host(void **state)
{
    (void)state;
    gw_topology *t = planned(8, "topology=\"package:2 numa:2 core:4 pu:2\"");
    assert_by_rank(t, package_of, 0, 0, 0, 0, 1, 1, 1, 1);
    assert_by_rank(t, numa_node_of, 0, 0, 1, 1, 2, 2, 3, 3);
    assert_int_equal(gw_topology_gpu(t, 3), -1);
    assert_true(t->cores == 2);
    gw_topology_destroy(t);

    t = planned(3, "topology=\"package:2 core:3 pu:1\"");
    assert_by_rank(t, package_of, 0, -1, 1);
    gw_topology_destroy(t);
}

static void an_xml_host_has_its_gpus_and_nics(void **state)
{
    (void)state;
    gw_topology *t = planned(4, TWO_SOCKETS);
    const gw_machine *machine = t->host_info[0].machine;

    assert_int_equal(machine->cores, 4);
    assert_int_equal(machine->gpu_count, 2);
    assert_string_equal(machine->gpus[0].bus, "0000:04:00.0");
    assert_string_equal(machine->nics[3].name, "mlx5_2");
    assert_by_rank(t, package_of, 0, 0, 1, 1);
    assert_by_rank(t, gw_topology_gpu, 0, 0, 1, 1);
    assert_by_rank(t, nic_of, 1, 1, 3, 3);
    gw_topology_destroy(t);
}

static void options_set_the_link_and_the_cores(void **state)
{
    static const struct {
        int ranks;
        const char *options;
        double gigabits, cores;
    } cases[] = {
        {2, TWO_SOCKETS, 100, 2},
        {2, TWO_SOCKETS ", link=1Gbit, threads=1", 1, 1},
        {2, TWO_SOCKETS ", link=400Gbit, threads=16", 400, 2},
        {8, TWO_SOCKETS, 100, 0.5},
        {3, EIGHT_GPUS ", hosts=2", 10, 4},
        {8192, "link=25Gbit", 25, 1},
    };

    (void)state;
    for (size_t i = 0; i < LENGTH(cases); i++) {
        gw_topology *t = planned(cases[i].ranks, cases[i].options);
        assert_true(t->link_rate == cases[i].gigabits * 1e9 / 8);
        assert_true(t->cores == cases[i].cores);
        gw_topology_destroy(t);
    }
}

static void assert_ring_goes_host_by_host(const gw_topology *t)
{
    bool seen[512] = {false};

    assert_int_equal(t->host_start[0], 0);
    assert_int_equal(t->host_start[t->hosts], t->ranks);
    for (int host = 0; host < t->hosts; host++) {
        const int count = t->host_start[host + 1] - t->host_start[host];
        assert_in_range(count, t->ranks / t->hosts, (t->ranks + t->hosts - 1) / t->hosts);
        for (int place = t->host_start[host]; place < t->host_start[host + 1]; place++) {
            const int rank = gw_topology_ring(t, place);
            assert_in_range(rank, t->host_start[host], t->host_start[host + 1] - 1);
            assert_int_equal(gw_topology_host(t, rank), host);
            assert_false(seen[rank]);
            seen[rank] = true;
        }
    }
}

static void any_number_of_ranks_makes_a_ring(void **state)
{
    static const int sizes[] = {1, 2, 3, 5, 7, 8, 9, 17, 33, 512};
    gw_options options = gw_options_default();

    (void)state;
    assert_ok(gw_options_parse(&options, EIGHT_GPUS, GW_SCOPE_TOPOLOGY));
    for (size_t i = 0; i < LENGTH(sizes); i++)
        for (options.hosts = 1; (int)options.hosts <= sizes[i];
             options.hosts += options.hosts + 1) {
            gw_topology *t = NULL;
            assert_ok(gw_topology_plan(sizes[i], &options, &t));
            assert_int_equal(gw_topology_hosts(t), options.hosts);
            assert_ring_goes_host_by_host(t);
            gw_topology_destroy(t);
        }
}

/* How many steps of the ring, the closing one included, have to leave the GPU links. */
static int unlinked_steps(const gw_topology *t)
{
    int steps = 0;

    for (int place = 0; place < t->ranks; place++) {
        const int a = gw_topology_gpu(t, t->ring[place]);
        const int b = gw_topology_gpu(t, t->ring[(place + 1) % t->ranks]);
        steps += a != b && t->machines->links[a][b] == 0;
    }
    return steps;
}

static void the_ring_follows_gpu_links(void **state)
{
    (void)state;
    for (int ranks = 4; ranks <= 32; ranks *= 2) {
        gw_topology *t = planned(ranks, EIGHT_GPUS);
        assert_int_equal(unlinked_steps(t), 0);
        for (int place = 0; place < ranks; place++)
            t->ring[place] = place;
        assert_int_equal(unlinked_steps(t), 2);
        gw_topology_destroy(t);
    }
}

static void a_chain_of_links_is_walked_from_its_end(void **state)
{
    static const int chain[] = {2, 0, 7, 4, 1, 6, 3, 5};
    gw_topology *t = planned(8, EIGHT_GPUS);
    const gw_local_ranks host = gw_local_ranks_of(t, 0);

    (void)state;
    memset(t->machines->links, 0, sizeof t->machines->links);
    gw_host_order(&host);
    assert_by_rank(t, gw_topology_ring, 0, 1, 2, 3, 4, 5, 6, 7);

    for (size_t i = 1; i < LENGTH(chain); i++)
        t->machines->links[chain[i - 1]][chain[i]] = t->machines->links[chain[i]][chain[i - 1]] = 1;
    gw_host_order(&host);
    assert_by_rank(t, gw_topology_ring, 2, 0, 7, 4, 1, 6, 3, 5);
    gw_topology_destroy(t);
}

static void bad_arguments_are_refused(void **state)
{
    gw_topology *kept = planned(2, EIGHT_GPUS);
    gw_topology *t = kept;

    (void)state;
    assert_fails(gw_topology_create(0, NULL, &t), GW_ERR_ARGUMENT, "not 0");
    assert_null(t);
    assert_fails(gw_topology_create(GW_MAX_RANKS + 1, NULL, &t), GW_ERR_ARGUMENT, "ranks");
    assert_fails(gw_topology_create(2, NULL, NULL), GW_ERR_ARGUMENT, "NULL");
    assert_fails(gw_topology_create(2, "hosts=3", &t), GW_ERR_OPTION, "hosts=3");
    assert_fails(gw_topology_create(2, "codec=1bit", &t), GW_ERR_OPTION, "codec");

    assert_int_equal(gw_topology_ranks(NULL), -1);
    assert_int_equal(gw_topology_hosts(NULL), -1);
    assert_int_equal(gw_topology_host(kept, 2), -1);
    assert_int_equal(gw_topology_ring(kept, -1), -1);
    assert_int_equal(gw_topology_gpu(NULL, 0), -1);
    assert_int_equal(gw_topology_relay(kept, 0, 2), -1);
    gw_topology_destroy(kept);
    gw_topology_destroy(NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ranks_spread_over_a_synthetic_host),
        cmocka_unit_test(an_xml_host_has_its_gpus_and_nics),
        cmocka_unit_test(options_set_the_link_and_the_cores),
        cmocka_unit_test(any_number_of_ranks_makes_a_ring),
        cmocka_unit_test(the_ring_follows_gpu_links),
        cmocka_unit_test(a_chain_of_links_is_walked_from_its_end),
        cmocka_unit_test(bad_arguments_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
