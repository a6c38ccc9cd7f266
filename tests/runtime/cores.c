/* The cores are the caller's. Load on the machine can only lower the CPU times measured here. */
#include "tests/support/process.h"

#include <sched.h>
#include <time.h>

static double seconds_on(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static void assert_share_below(const char *what, double share, double limit)
{
    print_message("%s: %.2f%% of a core\n", what, 100 * share);
    assert_true(share < limit);
}

static void an_idle_engine_leaves_the_core_to_a_compute_loop(void **state)
{
    (void)state;
    const double seconds = 0.6;
    gw_engine *engine = used_engine("threads=3");
    const double process = seconds_on(CLOCK_PROCESS_CPUTIME_ID);
    const double thread = seconds_on(CLOCK_THREAD_CPUTIME_ID);

    while (seconds_on(CLOCK_THREAD_CPUTIME_ID) < thread + seconds)
        ;
    const double others = seconds_on(CLOCK_PROCESS_CPUTIME_ID) - process - seconds;
    assert_share_below("an idle engine", others / seconds, 0.02);
    assert_ok(gw_engine_destroy(engine));
}

static void waiting_for_a_sleeping_peer_is_cheap(void **state)
{
    const double process = seconds_on(CLOCK_PROCESS_CPUTIME_ID);
    const double start = seconds_on(CLOCK_MONOTONIC);

    if (is_last_rank())
        sleep_seconds(has_thread_multiple() ? 2 : 5);
    assert_engine_sums(*state, MPI_COMM_WORLD, 0);
    assert_share_below("a waiting rank",
                       (seconds_on(CLOCK_PROCESS_CPUTIME_ID) - process) /
                           (seconds_on(CLOCK_MONOTONIC) - start),
                       0.1);
}

/* Every thread that an engine starts under `mask` may run on all of it, and nowhere else. */
static void assert_threads_get(const cpu_set_t *mask)
{
    glob_t before = {0};
    glob_t after = {0};
    cpu_set_t its;

    assert_int_equal(sched_setaffinity(0, sizeof *mask, mask), 0);
    glob("/proc/self/task/*", 0, NULL, &before);
    gw_engine *engine = used_engine("threads=2");
    glob("/proc/self/task/*", 0, NULL, &after);
    assert_true(after.gl_pathc > before.gl_pathc);

    for (size_t i = 0; i < after.gl_pathc; i++) {
        bool is_new = true;
        for (size_t j = 0; j < before.gl_pathc; j++)
            is_new &= strcmp(after.gl_pathv[i], before.gl_pathv[j]) != 0;
        const long thread = strtol(after.gl_pathv[i] + strlen("/proc/self/task/"), NULL, 10);
        assert_int_equal(sched_getaffinity(is_new ? (pid_t)thread : 0, sizeof its, &its), 0);
        assert_true(CPU_EQUAL(&its, mask));
    }
    assert_ok(gw_engine_destroy(engine));
    globfree(&before);
    globfree(&after);
}

static void bound_ranks_stay_bound_and_unbound_ones_free(void **state)
{
    (void)state;
    cpu_set_t all;
    cpu_set_t mine;

    /* The kernel trims this to the CPUs that the job may use. */
    memset(&all, 0xff, sizeof all);
    assert_int_equal(sched_setaffinity(0, sizeof all, &all), 0);
    assert_int_equal(sched_getaffinity(0, sizeof all, &all), 0);
    CPU_ZERO(&mine);
    for (int cpu = 0, nth = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &all) && nth++ == world_rank % CPU_COUNT(&all))
            CPU_SET(cpu, &mine);

    assert_threads_get(&mine);
    assert_threads_get(&all);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_idle_engine_leaves_the_core_to_a_compute_loop),
        engine_test(waiting_for_a_sleeping_peer_is_cheap),
        cmocka_unit_test(bound_ranks_stay_bound_and_unbound_ones_free),
    };
    return harness_main(argc, argv, tests);
}
