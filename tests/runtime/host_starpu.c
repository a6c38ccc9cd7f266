/* An application that uses StarPU itself. */
#include "tests/support/process.h"

#include <starpu.h>

static void increment(void *buffers[], void *argument)
{
    (void)argument;
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): StarPU keeps addresses as integers. */
    ++*(int *)STARPU_VARIABLE_GET_PTR(buffers[0]);
}

static void assert_own_tasks_run(void)
{
    static struct starpu_codelet codelet = {
        .cpu_funcs = {increment}, .nbuffers = 1, .modes = {STARPU_RW}};
    starpu_data_handle_t handle;
    int count = 0;

    starpu_variable_data_register(&handle, STARPU_MAIN_RAM, (uintptr_t)&count, sizeof count);
    for (int i = 0; i < 10; i++)
        assert_int_equal(starpu_task_insert(&codelet, STARPU_RW, handle, 0), 0);
    starpu_task_wait_for_all();
    starpu_data_unregister(handle);
    assert_int_equal(count, 10);
}

static void start_starpu(const char *policy)
{
    struct starpu_conf conf;
    char folder[64];

    /* Ranks that shared a cold folder would race. */
    snprintf(folder, sizeof folder, "starpu-%d-%d", has_thread_multiple(), world_rank);
    setenv("STARPU_PERF_MODEL_DIR", folder, 1);
    setenv("STARPU_SILENT", "1", 1);
    starpu_conf_init(&conf);
    conf.ncpus = 1;
    conf.ncuda = conf.nopencl = 0;
    conf.sched_policy_name = policy;
    assert_int_equal(starpu_init(&conf), 0);
}

static void the_applications_starpu_is_shared_and_survives(void **state)
{
    (void)state;
    static const char *const policies[] = {"lws", "dmdas"};

    for (size_t i = 0; i < LENGTH(policies); i++) {
        start_starpu(policies[i]);
        starpu_data_set_default_sequential_consistency_flag(0);
        gw_engine *engine = used_engine(NULL);
        starpu_data_set_default_sequential_consistency_flag(1);
        assert_own_tasks_run();
        assert_engine_sums(engine, MPI_COMM_WORLD, 0);
        assert_ok(gw_engine_destroy(engine));

        assert_own_tasks_run();
        starpu_shutdown();
        assert_false(starpu_is_initialized());
    }
}

static void an_engine_outlives_the_applications_shutdown(void **state)
{
    (void)state;
    start_starpu("eager");
    gw_engine *engine = world_engine(NULL);

    starpu_shutdown();
    assert_engine_sums(engine, MPI_COMM_WORLD, 0);
    assert_ok(gw_engine_destroy(engine));
    assert_false(starpu_is_initialized());
}

static void the_application_may_start_starpu_second(void **state)
{
    (void)state;
    gw_engine *engine = used_engine(NULL);

    start_starpu("eager");
    assert_own_tasks_run();
    assert_engine_sums(engine, MPI_COMM_WORLD, 0);
    assert_ok(gw_engine_destroy(engine));

    assert_own_tasks_run();
    assert_ok(gw_engine_destroy(used_engine(NULL)));
    starpu_shutdown();
    assert_false(starpu_is_initialized());
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_applications_starpu_is_shared_and_survives),
        cmocka_unit_test(an_engine_outlives_the_applications_shutdown),
        cmocka_unit_test(the_application_may_start_starpu_second),
    };
    return harness_main(argc, argv, tests);
}
