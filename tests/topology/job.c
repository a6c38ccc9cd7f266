/* The model of a running job. Its ranks start unbound, on one host. */
#include "tests/support/harness.h"
#include "tests/topology/fixtures.h"

#include <gradweave/plan.h>

#include <dirent.h>
#include <sched.h>

#include <hwloc/glibc-sched.h>

enum {
    MOST_RANKS = 8,
    MOST_THREADS = 1024
};

typedef struct answers {
    int ranks, hosts;
    struct {
        int host, ring, gpu, relay[MOST_RANKS];
    } by_rank[MOST_RANKS];
} answers;

static answers ask(const gw_topology *t)
{
    answers a = {gw_topology_ranks(t), gw_topology_hosts(t)};

    for (int rank = 0; rank < MOST_RANKS; rank++) {
        a.by_rank[rank].host = gw_topology_host(t, rank);
        a.by_rank[rank].ring = gw_topology_ring(t, rank);
        a.by_rank[rank].gpu = gw_topology_gpu(t, rank);
        for (int to = 0; to < MOST_RANKS; to++)
            a.by_rank[rank].relay[to] = gw_topology_relay(t, rank, to);
    }
    return a;
}

static answers ask_engine(const char *options)
{
    gw_engine *engine = world_engine(options);
    const answers a = ask(gw_engine_topology(engine));

    assert_ok(gw_engine_destroy(engine));
    assert_same_on_all_ranks(MPI_COMM_WORLD, &a, sizeof a);
    return a;
}

static void all_ranks_hold_the_same_model(void **state)
{
    const answers real = ask_engine(NULL);
    const answers running = ask_engine(EIGHT_GPUS ", hosts=2");
    gw_topology *t = planned(world_size, EIGHT_GPUS ", hosts=2");
    const answers plan = ask(t);

    (void)state;
    assert_int_equal(real.ranks, world_size);
    assert_int_equal(real.hosts, 1);
    assert_memory_equal(&running, &plan, sizeof plan);
    assert_null(gw_engine_topology(NULL));
    gw_topology_destroy(t);
}

static void hosts_may_differ(void **state)
{
    const int last = world_size - 1;
    const answers a =
        ask_engine(world_rank == 0 ? "topology=pu:2, hosts=2" : EIGHT_GPUS ", hosts=2");

    (void)state;
    assert_int_equal(a.by_rank[0].gpu, -1);
    assert_int_equal(a.by_rank[last].gpu, world_size == 2 ? 0 : 4);
}

static void a_relay_carries_the_request_and_the_reply(void **state)
{
    /* Five ranks get GPUs 0, 1, 3, 4 and 6, so rank 0 reaches rank 4 through rank 3. */
    enum {
        COUNT = 1000,
        BYTES = COUNT * sizeof(float)
    };
    static const int messages[] = {1, 0, 0, 2, 1};
    float values[2][COUNT] = {{0}};
    gw_graph *graph = NULL;
    gw_plan *plan = NULL;

    (void)state;
    if (world_size != (int)LENGTH(messages))
        skip();
    gw_engine *engine = world_engine(EIGHT_GPUS);
    const gw_topology *t = gw_engine_topology(engine);
    assert_ok(gw_graph_create(world_size, &graph));
    const gw_buffer data =
        gw_graph_buffer(graph, "data", GW_CALLER, 2 * (size_t)COUNT, GW_F32, COUNT);
    gw_graph_route(graph, t, gw_tile(data, 4, 1), gw_tile(data, 0, 0));
    gw_graph_reduce(graph, GW_OP_SUM, gw_tile(data, 4, 1), gw_tile(data, 4, 1),
                    gw_tile(data, 4, 0));
    gw_graph_route_reply(graph, t, gw_tile(data, 0, 1), gw_tile(data, 4, 1));

    for (int i = 0; i < COUNT; i++)
        values[0][i] = (float)(i * (world_rank + 1));
    assert_ok(gw_plan_create(engine, graph, NULL, &plan));
    assert_ok(gw_plan_bind(plan, data, values));
    assert_ok(gw_plan_run(plan));
    for (int i = 0; i < COUNT; i++)
        assert_true(values[1][i] == (world_rank % 4 == 0 ? (float)(6 * i) : 0));
    assert_int_equal(counter_of(engine, GW_ENGINE_BYTES_SENT), messages[world_rank] * BYTES);
    assert_int_equal(counter_of(engine, GW_ENGINE_BYTES_RECEIVED), messages[world_rank] * BYTES);

    assert_ok(gw_plan_destroy(plan));
    gw_graph_destroy(graph);
    assert_ok(gw_engine_destroy(engine));
}

static void assert_refused(const char *last, const char *others, gw_status status,
                           const char *words)
{
    gw_engine *engine = NULL;

    assert_fails(
        gw_engine_create(MPI_COMM_WORLD, world_rank == world_size - 1 ? last : others, &engine),
        status, words);
    assert_null(engine);
}

static void one_ranks_bad_options_fail_all(void **state)
{
    (void)state;
    assert_refused(HOST("missing.xml"), EIGHT_GPUS, GW_ERR_OPTION, "missing.xml");
    assert_refused(HOST("fixtures.h"), NULL, GW_ERR_OPTION, "not valid hwloc XML");
    assert_refused("hosts=2", "hosts=1", GW_ERR_MISMATCH, "hosts");
    assert_refused("hosts=9", "hosts=9", GW_ERR_OPTION, "hosts=9 is more than");
}

/* Lists the process's threads after the `known` ones, and returns how many there are in all. */
static int list_threads(pid_t *threads, int known)
{
    DIR *folder = opendir("/proc/self/task");
    int count = known;

    assert_non_null(folder);
    for (struct dirent *entry; folder != NULL && (entry = readdir(folder)) != NULL;) {
        const pid_t thread = (pid_t)strtol(entry->d_name, NULL, 10);
        bool is_new = thread > 0;
        for (int i = 0; i < known; i++)
            is_new &= threads[i] != thread;
        if (is_new && count < MOST_THREADS)
            threads[count++] = thread;
    }
    if (folder != NULL)
        closedir(folder);
    return count;
}

static cpu_set_t cpus_of(pid_t thread)
{
    cpu_set_t cpus;
    assert_int_equal(sched_getaffinity(thread, sizeof cpus, &cpus), 0);
    return cpus;
}

/* The CPUs on which a new engine's threads may run. */
static cpu_set_t cpus_of_workers(const char *options)
{
    const cpu_set_t before = cpus_of(0);
    pid_t threads[MOST_THREADS];
    const int old = list_threads(threads, 0);
    gw_engine *engine = world_engine(options);
    const int count = list_threads(threads, old);
    const cpu_set_t after = cpus_of(0);
    cpu_set_t all = {0};

    assert_true(CPU_EQUAL(&before, &after));
    assert_true(count > old);
    for (int i = old; i < count; i++) {
        const cpu_set_t cpus = cpus_of(threads[i]);
        CPU_OR(&all, &all, &cpus);
    }
    assert_ok(gw_engine_destroy(engine));
    return all;
}

static int count_cores(const cpu_set_t *cpus)
{
    hwloc_topology_t host;
    int cores = 0;

    assert_int_equal(hwloc_topology_init(&host), 0);
    assert_int_equal(hwloc_topology_load(host), 0);
    hwloc_bitmap_t mask = hwloc_bitmap_alloc();
    hwloc_cpuset_from_glibc_sched_affinity(host, mask, cpus, sizeof *cpus);
    for (hwloc_obj_t core = NULL;
         (core = hwloc_get_next_obj_covering_cpuset_by_type(host, mask, HWLOC_OBJ_CORE, core));)
        cores++;
    hwloc_bitmap_free(mask);
    hwloc_topology_destroy(host);
    return cores;
}

static void workers_divide_the_inherited_mask(void **state)
{
    const cpu_set_t mask = cpus_of(0);
    const cpu_set_t mine = cpus_of_workers(NULL);
    const cpu_set_t with_stand_in = cpus_of_workers(EIGHT_GPUS);
    cpu_set_t any;
    int claimed = CPU_COUNT(&mine);

    (void)state;
    assert_true(CPU_EQUAL(&mine, &with_stand_in));
    MPI_Allreduce(&mine, &any, sizeof any, MPI_BYTE, MPI_BOR, MPI_COMM_WORLD);
    MPI_Allreduce(MPI_IN_PLACE, &claimed, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    assert_true(CPU_EQUAL(&any, &mask));
    assert_int_equal(claimed,
                     CPU_COUNT(&mask) * (count_cores(&mask) < world_size ? world_size : 1));
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(all_ranks_hold_the_same_model),
        cmocka_unit_test(hosts_may_differ),
        cmocka_unit_test(a_relay_carries_the_request_and_the_reply),
        cmocka_unit_test(one_ranks_bad_options_fail_all),
        cmocka_unit_test(workers_divide_the_inherited_mask),
    };
    return harness_main(argc, argv, tests);
}
