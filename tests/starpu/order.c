/* What an exchange waits for, and what waits for it. A case that waits wrongly never ends. */
#include "tests/starpu/program.h"

enum {
    COUNT = 100000
};

/* The last rank's exchange starts late, so that a wait that does not wait finds no sum. */
static void submit_late(gw_engine *engine, gradient g)
{
    starpu_data_acquire(g.handle, STARPU_RW);
    assert_ok(gradient_submit(engine, g, NULL));
    if (is_last_rank())
        sleep_seconds(0.03);
    starpu_data_release(g.handle);
}

static void every_wait_sees_the_sum(void **state)
{
    (void)state;
    gw_engine *engine = start("lws", 1);
    gradient g = gradient_make(engine, "grad", COUNT);
    const tensor residual = tensor_make(GW_F32, COUNT);
    double sum = world_size * (world_size + 1) / 2.0;

    submit_late(engine, g);
    starpu_task_wait_for_all();
    assert_all_equal(g.values, sum);

    submit_late(engine, g);
    assert_ok(gw_residual_get(engine, "grad", residual.data, COUNT));
    assert_all_equal(g.values, sum *= world_size);

    submit_late(engine, g);
    assert_ok(reduce(engine, "grad", residual, residual, NULL));
    assert_all_equal(g.values, sum *= world_size);

    submit_late(engine, g);
    assert_ok(gw_forget(engine, "grad"));
    assert_all_equal(g.values, sum *= world_size);

    submit_late(engine, g);
    starpu_data_unregister(g.handle);
    assert_all_equal(g.values, sum *= world_size);

    g.handle = vector_of(g.values);
    submit_late(engine, g);
    starpu_data_unregister_submit(g.handle);
    starpu_shutdown();
    assert_ok(gw_engine_destroy(engine));
    assert_all_equal(g.values, sum * world_size);
    assert_false(starpu_is_initialized());
    free(g.values.data);
    free(residual.data);
}

static void handles_become_ready_in_another_order_on_every_rank(void **state)
{
    (void)state;
    gw_engine *engine = start("lws", 1);
    const gradient first = gradient_make(engine, "first", COUNT);
    const gradient second = gradient_make(engine, "second", COUNT);

    /* Rank 0 starts the first, which the others hold back until the second has ended. */
    starpu_data_acquire(world_rank == 0 ? second.handle : first.handle, STARPU_RW);
    assert_ok(gradient_submit(engine, first, NULL));
    assert_ok(gradient_submit(engine, second, NULL));
    assert_engine_sums(engine, MPI_COMM_WORLD, 0);
    if (world_rank == 0)
        starpu_data_release(second.handle);
    assert_summed(second, 1);
    if (world_rank > 0)
        starpu_data_release(first.handle);
    assert_summed(first, 1);

    gradient_free(first);
    gradient_free(second);
    stop(engine);
}

static void more_calls_than_tags_wait_behind_one_task(void **state)
{
    (void)state;
    gw_engine *engine = start("lws", 1);
    const gradient g = gradient_make(engine, "grad", 1);
    const gradient most = {"most", g.values, g.handle};

    starpu_data_acquire(g.handle, STARPU_RW);
    for (int i = 0; i < 1100; i++)
        assert_ok(gradient_submit(engine, most, "op=max"));
    assert_ok(gw_barrier(engine, NULL));

    /* Ending them takes no round trip, and must take no stack for each. */
    assert_ok(gw_engine_abort(engine, "enough"));
    starpu_data_release(g.handle);
    starpu_task_wait_for_all();
    assert_true(isnan(tensor_get(g.values, 0)));
    gradient_free(g);
    assert_fails(gw_engine_destroy(engine), GW_ERR_STATE, "enough");
    starpu_shutdown();
}

static void one_rank_may_block_instead(void **state)
{
    (void)state;
    gw_engine *engine = start("lws", 1);
    const gradient g = gradient_make(engine, "grad", 16);

    assert_ok(is_last_rank() ? reduce(engine, "grad", g.values, g.values, NULL)
                             : gradient_submit(engine, g, NULL));
    assert_summed(g, 1);
    gradient_free(g);
    stop(engine);
}

/* Gives the caller time to get ahead of the thread that is releasing the handle. */
static void release_and_dawdle(void *h)
{
    starpu_data_release(h);
    sleep_seconds(0.05);
}

static void a_handle_may_be_partitioned_after_its_exchange(void **state)
{
    (void)state;
    struct starpu_data_filter halves = {starpu_vector_filter_block, 2};
    gw_engine *engine = start("lws", 1);
    const gradient g = gradient_make(engine, "grad", COUNT);

    for (int step = 0; step < 2; step++) {
        assert_ok(gradient_submit(engine, g, NULL));
        starpu_data_acquire_cb(g.handle, STARPU_R, release_and_dawdle, g.handle);
        starpu_data_partition(g.handle, &halves);
        for (unsigned half = 0; half < 2; half++)
            assert_ok(
                gw_starpu_allreduce(engine, "half", starpu_data_get_child(g.handle, half), NULL));
        starpu_data_unpartition(g.handle, STARPU_MAIN_RAM);
    }
    assert_summed(g, 4);
    gradient_free(g);
    stop(engine);
}

typedef struct backlog {
    atomic_bool is_summed;
    atomic_int before; /* tasks that ran before that */
} backlog;

static void nap_unless_summed(void *context)
{
    backlog *b = context;

    if (!b->is_summed) {
        b->before++;
        sleep_seconds(5e-3);
    }
}

static void kernels_overtake_ready_tasks_under_any_policy(void **state)
{
    (void)state;
    static const char *const policies[] = {"eager", "dmda", NULL};
    const int tasks = 4000;

    for (size_t i = 0; i < LENGTH(policies); i++) {
        gw_engine *engine = policies[i] != NULL ? start(policies[i], 1) : world_engine("threads=1");
        const gradient g = gradient_make(engine, "grad", COUNT);
        backlog b = {0};

        for (int task = 0; task < tasks; task++)
            submit_call(NULL, nap_unless_summed, &b);
        assert_ok(gradient_submit(engine, g, NULL));
        assert_summed(g, 1);
        b.is_summed = true;
        starpu_task_wait_for_all();
        assert_true(b.before < tasks);
        gradient_free(g);
        assert_ok(gw_engine_destroy(engine));
        if (policies[i] != NULL)
            starpu_shutdown();
    }
}

static void block_until_summed(void *context)
{
    backlog *b = context;

    for (b->before++; !b->is_summed;)
        sleep_seconds(1e-3);
}

static void any_free_worker_runs_the_kernels(void **state)
{
    (void)state;
    gw_engine *engine = start("lws", 2);
    const gradient g = gradient_make(engine, "grad", COUNT);
    backlog b = {0};

    if (starpu_cpu_worker_get_count() > 1)
        submit_call(NULL, block_until_summed, &b);
    while (starpu_cpu_worker_get_count() > 1 && b.before == 0)
        sleep_seconds(1e-3);
    assert_ok(gradient_submit(engine, g, NULL));
    assert_summed(g, 1);
    b.is_summed = true;
    starpu_task_wait_for_all();
    gradient_free(g);
    stop(engine);
}

static void a_pause_holds_up_no_call(void **state)
{
    (void)state;
    gw_engine *engine = start("lws", 1);
    const gradient g = gradient_make(engine, "grad", COUNT);
    const tensor large = tensor_make(GW_F32, 1 << 20);

    starpu_pause();
    assert_ok(gradient_submit(engine, g, NULL));
    assert_ok(reduce(engine, "large", large, large, NULL));
    assert_ok(gradient_submit(engine, g, NULL));
    assert_ok(gw_engine_destroy(engine));
    starpu_resume();
    assert_summed(g, 2);
    gradient_free(g);
    free(large.data);
    starpu_shutdown();
}

static void a_limit_on_submitted_tasks_stalls_nothing_on_every_rank(void **state)
{
    (void)state;
    setenv("STARPU_LIMIT_MIN_SUBMITTED_TASKS", "0", 1);
    setenv("STARPU_LIMIT_MAX_SUBMITTED_TASKS", "1", 1);
    gw_engine *engine = start("lws", 1);
    unsetenv("STARPU_LIMIT_MIN_SUBMITTED_TASKS");
    unsetenv("STARPU_LIMIT_MAX_SUBMITTED_TASKS");
    const gradient g = gradient_make(engine, "grad", COUNT);
    gw_request *request;

    for (int step = 0; step < 3; step++)
        assert_ok(gradient_submit(engine, g, NULL));
    assert_summed(g, 3);

    assert_ok(gw_iallreduce(engine, "tiled", g.values.data, g.values.data, COUNT, GW_F32,
                            "chunk=16k", &request));
    assert_ok(gw_request_wait(&request));
    assert_summed(g, 4);
    gradient_free(g);
    stop(engine);
}

typedef struct chain {
    gw_engine *engine;
    gradient g;
    int left;
} chain;

/* Tasks and callbacks take turns to submit the next exchange. */
static void continue_chain(void *context)
{
    chain *c = context;

    if (c->left-- == 0)
        return;
    assert_ok(gradient_submit(c->engine, c->g, NULL));
    if (c->left % 2 == 0) {
        submit_call(c->g.handle, continue_chain, c);
        return;
    }
    static struct starpu_codelet nothing = {.where = STARPU_NOWHERE, .nbuffers = 1};
    starpu_task_insert(&nothing, STARPU_R, c->g.handle, STARPU_CALLBACK_WITH_ARG_NFREE,
                       continue_chain, c, 0);
}

static void tasks_and_callbacks_may_call(void **state)
{
    (void)state;
    gw_engine *engine = start("lws", 1);
    chain c = {engine, gradient_make(engine, "grad", 16), 5};

    c.g.name = "new";
    submit_call(c.g.handle, continue_chain, &c);
    starpu_task_wait_for_all();
    assert_summed(c.g, 5);
    gradient_free(c.g);
    stop(engine);
}

int test_order(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_wait_sees_the_sum),
        cmocka_unit_test(handles_become_ready_in_another_order_on_every_rank),
        cmocka_unit_test(more_calls_than_tags_wait_behind_one_task),
        cmocka_unit_test(one_rank_may_block_instead),
        cmocka_unit_test(a_handle_may_be_partitioned_after_its_exchange),
        cmocka_unit_test(kernels_overtake_ready_tasks_under_any_policy),
        cmocka_unit_test(any_free_worker_runs_the_kernels),
        cmocka_unit_test(a_pause_holds_up_no_call),
        cmocka_unit_test(a_limit_on_submitted_tasks_stalls_nothing_on_every_rank),
        cmocka_unit_test(tasks_and_callbacks_may_call),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
