/* Models of running jobs, from what their ranks would tell each other. */
#include "tests/topology/fixtures.h"
#include "topology/probe.h"
#include "topology/topology.h"

enum {
    MOST_RANKS = 8
};

/* A rank on the host `name`, a single letter, bound to consecutive cores of one CPU each. */
static gw_rank_info bound(char name, int first, int count)
{
    gw_rank_info info = {
        .host = {name}, .boot = (uint64_t)name, .span = {first, count}, .cores = count};

    for (int cpu = first; cpu < first + count; cpu++)
        gw_cpus_add(&info.cpus, cpu);
    return info;
}

static gw_topology *assembled(const char *file, gw_rank_info *infos, int ranks)
{
    int kind_of[MOST_RANKS] = {0};
    gw_topology *topology = NULL;
    gw_machine machine;

    assert_ok(gw_machine_read(file, &machine));
    machine.is_synthetic = false;
    assert_ok(
        gw_topology_assemble(&(gw_job_info){ranks, 0, infos, 1, &machine, kind_of}, &topology));
    return topology;
}

static void interleaved_ranks_are_grouped_by_host_and_package(void **state)
{
    gw_rank_info infos[] = {bound('b', 2, 1), bound('a', 0, 4), bound('b', 0, 1), bound('c', 3, 1),
                            bound('b', 3, 1), bound('c', 1, 1), bound('b', 1, 1)};
    gw_topology *t = assembled("package:2 core:2 pu:1", infos, LENGTH(infos));

    (void)state;
    assert_by_rank(t, gw_topology_host, 0, 1, 0, 2, 0, 2, 0);
    assert_by_rank(t, gw_topology_ring, 2, 6, 0, 4, 1, 5, 3);
    assert_string_equal(t->host_info[1].name, "a");
    assert_true(t->cores == 1);
    gw_topology_destroy(t);
}

static void containers_are_hosts_that_share_cores(void **state)
{
    gw_rank_info infos[] = {bound('a', 0, 2), bound('b', 0, 2), bound('c', 0, 2), bound('d', 0, 2)};

    (void)state;
    for (size_t i = 0; i < LENGTH(infos); i++)
        infos[i].boot = 1;
    gw_topology *t = assembled("core:2 pu:1", infos, LENGTH(infos));
    assert_int_equal(t->hosts, 4);
    assert_true(t->cores == 0.5);
    gw_topology_destroy(t);
}

static void the_slowest_link_and_the_fewest_threads_win(void **state)
{
    gw_rank_info infos[] = {bound('a', 0, 4), bound('b', 0, 2), bound('b', 2, 2)};

    (void)state;
    infos[1].link = 2e6;
    infos[2].link = 3e6;
    infos[0].threads = 1;
    gw_topology *t = assembled(FIXTURE("two_sockets.xml"), infos, LENGTH(infos));
    assert_true(t->host_info[0].link_rate == 100e9 / 8);
    assert_true(t->link_rate == 2e6);
    assert_true(t->cores == 1);
    gw_topology_destroy(t);
}

static void gpus_are_near_and_distinct(void **state)
{
    /* Five ranks for the second package's four GPUs: the odd one out must leave GPU 0 alone. */
    gw_rank_info crowded[] = {bound('a', 4, 4), bound('a', 4, 4), bound('a', 4, 4),
                              bound('a', 4, 4), bound('a', 4, 4), bound('a', 0, 1)};
    gw_rank_info unbound[] = {bound('a', 0, 8), bound('a', 0, 8)};
    gw_rank_info sharing[] = {bound('a', 2, 1), bound('a', 3, 1), bound('a', 0, 1),
                              bound('a', 1, 1)};

    (void)state;
    gw_topology *t = assembled(FIXTURE("eight_gpus.xml"), crowded, LENGTH(crowded));
    assert_by_rank(t, gw_topology_gpu, 4, 5, 6, 7, 1, 0);
    gw_topology_destroy(t);

    t = assembled(FIXTURE("eight_gpus.xml"), unbound, LENGTH(unbound));
    assert_by_rank(t, gw_topology_gpu, 0, 4);
    gw_topology_destroy(t);

    t = assembled(FIXTURE("two_sockets.xml"), sharing, LENGTH(sharing));
    assert_by_rank(t, gw_topology_gpu, 1, 1, 0, 0);
    gw_topology_destroy(t);
}

/* The workers of `rank`, on a host of four cores whose second threads are CPUs 4 to 7. */
static void assert_workers(const gw_rank_info *infos, int ranks, int rank, int threads,
                           uint64_t cpus)
{
    const gw_local_info local = {.info = infos[rank], .core_of = {0, 1, 2, 3, 0, 1, 2, 3}};
    const gw_workers workers = gw_local_workers(&local, gw_core_share(infos, ranks, rank));

    assert_int_equal(workers.threads, threads);
    assert_int_equal(workers.cpus.words[0], cpus);
}

static void workers_get_whole_cores_of_their_own(void **state)
{
    gw_rank_info infos[5];

    (void)state;
    for (size_t i = 0; i < LENGTH(infos); i++)
        infos[i] = (gw_rank_info){.cpus = {{0xff}}, .cores = 4};
    assert_workers(infos, 1, 0, 4, 0xff);
    assert_workers(infos, 2, 0, 2, 0x33);
    assert_workers(infos, 2, 1, 2, 0xcc);
    assert_workers(infos, 3, 1, 1, 0x22);
    assert_workers(infos, 3, 2, 1, 0xcc);

    /* The launcher knows of ranks outside the communicator. */
    infos[0].launched_here = 4;
    infos[0].launched_as = 2;
    assert_workers(infos, 1, 0, 1, 0x44);

    /* They roam if ranks outnumber cores, threads outnumber the share, or masks half overlap. */
    assert_workers(infos, 5, 3, 1, 0xff);
    infos[1].threads = 3;
    assert_workers(infos, 2, 1, 3, 0xff);
    infos[1] = (gw_rank_info){.cpus = {{0x03}}, .cores = 2};
    assert_workers(infos, 2, 1, 1, 0x03);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(interleaved_ranks_are_grouped_by_host_and_package),
        cmocka_unit_test(containers_are_hosts_that_share_cores),
        cmocka_unit_test(the_slowest_link_and_the_fewest_threads_win),
        cmocka_unit_test(gpus_are_near_and_distinct),
        cmocka_unit_test(workers_get_whole_cores_of_their_own),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
