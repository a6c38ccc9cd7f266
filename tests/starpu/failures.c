/* An exchange that fails after its call has returned, while the caller waits in StarPU. */
#include "tests/starpu/program.h"

enum {
    COUNT = 100
};

static void count_task(void *count)
{
    ++*(int *)count;
}

/* The graph must drain, and leave nothing that looks like a sum. Ends the engine and StarPU. */
static void assert_spoilt(gw_engine *engine, gradient g, gw_status status, const char *words)
{
    int later_tasks = 0;

    submit_call(g.handle, count_task, &later_tasks);
    starpu_task_wait_for_all();
    assert_int_equal(later_tasks, 1);
    for (size_t i = 0; i < g.values.count; i++)
        assert_true(isnan(tensor_get(g.values, i)));
    assert_fails(gw_engine_status(engine), status, words);
    assert_fails(gradient_submit(engine, g, NULL), GW_ERR_STATE, words);
    meet(MPI_COMM_WORLD);
    gradient_free(g);
    assert_fails(gw_engine_destroy(engine), status, words);
    starpu_shutdown();
}

/* For the rank that is to blame. */
static void end_without_exchange(gw_engine *engine, gradient g)
{
    meet(MPI_COMM_WORLD);
    assert_all_equal(g.values, world_rank + 1);
    gradient_free(g);
    assert_int_not_equal(gw_engine_destroy(engine), GW_OK);
    starpu_shutdown();
}

static void a_later_mistake_fails_the_engine_on_every_rank(void **state)
{
    (void)state;
    gw_engine *engine = start("lws", 1);
    const gradient g = gradient_make(engine, "grad", COUNT);

    if (is_last_rank()) {
        assert_fails(gradient_submit(engine, g, "op=mean"), GW_ERR_MISMATCH, "its plan has op=sum");
        end_without_exchange(engine, g);
        return;
    }
    assert_ok(gradient_submit(engine, g, NULL));
    assert_spoilt(engine, g, GW_ERR_MISMATCH, "its plan has op=sum");
}

static void calls_in_another_order_are_a_mismatch(void **state)
{
    (void)state;
    gw_engine *engine = start("lws", 1);
    const gradient g[] = {gradient_make(engine, "even", COUNT),
                          gradient_make(engine, "odd", COUNT)};

    assert_ok(gradient_submit(engine, g[world_rank % 2], NULL));
    gradient_free(g[1 - world_rank % 2]);
    assert_spoilt(engine, g[world_rank % 2], GW_ERR_MISMATCH, "ranks disagree");
}

static void an_absent_peer_times_out(void **state)
{
    (void)state;
    gw_engine *engine = start("lws", 1);
    const gradient g = gradient_make(engine, "grad", COUNT);

    if (is_last_rank()) {
        end_without_exchange(engine, g);
        return;
    }
    starpu_data_acquire(g.handle, STARPU_RW);
    for (int i = 0; i < 3; i++)
        assert_ok(gradient_submit(engine, g, "timeout=0.1s"));
    starpu_data_release(g.handle);
    assert_spoilt(engine, g, GW_ERR_TIMEOUT, "\"grad\", waiting for rank");
}

static void a_peers_abort_is_heard_on_every_rank(void **state)
{
    (void)state;
    gw_engine *engine = start("lws", 1);
    const gradient g = gradient_make(engine, "grad", COUNT);

    if (is_last_rank())
        starpu_data_acquire(g.handle, STARPU_RW);
    assert_ok(gradient_submit(engine, g, NULL));
    meet(MPI_COMM_WORLD);
    if (is_last_rank()) {
        assert_ok(gw_engine_abort(engine, "the disk is full"));
        starpu_data_release(g.handle);
    }
    assert_spoilt(engine, g, GW_ERR_STATE, "the disk is full");
}

static void shrink(void *h)
{
    struct starpu_vector_interface *vector = starpu_data_get_interface_on_node(h, STARPU_MAIN_RAM);
    vector->nx = COUNT / 2;
}

static void a_resized_handle_fails_the_engine(void **state)
{
    (void)state;
    gw_engine *engine = start("lws", 1);
    gradient g = gradient_make(engine, "grad", COUNT);

    g.values.count = COUNT / 2;
    starpu_data_acquire(g.handle, STARPU_RW);
    submit_call(g.handle, shrink, g.handle);
    assert_ok(gradient_submit(engine, g, NULL));
    meet(MPI_COMM_WORLD);
    starpu_data_release(g.handle);
    assert_spoilt(engine, g, GW_ERR_MISMATCH, "resized the handle from 1x100 to 1x50");
}

static size_t one_byte(const gw_block *block)
{
    return block->count;
}

static int refuse_on_last_rank(const gw_block *block, const float *values, void *code)
{
    (void)block, (void)values, (void)code;
    return is_last_rank();
}

static int decode_zeros(const gw_block *block, const void *code, float *values)
{
    (void)code;
    memset(values, 0, block->count * sizeof *values);
    return 0;
}

static void a_codecs_failure_fails_the_engine(void **state)
{
    (void)state;
    const gw_codec_definition codec = {sizeof codec, "faulty", .bytes = one_byte,
                                       refuse_on_last_rank, decode_zeros};
    gw_engine *engine = start("lws", 1);
    gradient g = gradient_make(engine, "exact", COUNT);

    assert_ok(gw_codec_register(&codec));
    g.name = "coded";
    starpu_data_acquire(g.handle, STARPU_RW);
    assert_ok(gradient_submit(engine, g, "codec=faulty, block=8"));
    meet(MPI_COMM_WORLD);
    starpu_data_release(g.handle);
    assert_spoilt(engine, g, GW_ERR_KERNEL, "returned 1");
}

/* It ends on all ranks at once, so that none then waits long for a peer. */
static void take_long(void *unused)
{
    (void)unused;
    sleep_seconds(0.7);
    meet(MPI_COMM_WORLD);
}

static void the_timeout_leaves_out_the_ranks_own_tasks(void **state)
{
    (void)state;
    gw_engine *engine = start("eager", 1);
    const gradient written = gradient_make(engine, "written", COUNT);
    const gradient ready = gradient_make(engine, "ready", COUNT);

    /* The one waits for the task, and the other's kernel for the task's worker. */
    starpu_data_acquire(ready.handle, STARPU_RW);
    submit_call(written.handle, take_long, NULL);
    assert_ok(gradient_submit(engine, written, "timeout=0.5s"));
    assert_ok(gradient_submit(engine, ready, "timeout=0.5s"));
    starpu_data_release(ready.handle);
    assert_summed(written, 1);
    assert_summed(ready, 1);
    gradient_free(written);
    gradient_free(ready);
    stop(engine);
}

int test_failures(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_later_mistake_fails_the_engine_on_every_rank),
        cmocka_unit_test(calls_in_another_order_are_a_mismatch),
        cmocka_unit_test(an_absent_peer_times_out),
        cmocka_unit_test(a_peers_abort_is_heard_on_every_rank),
        cmocka_unit_test(a_resized_handle_fails_the_engine),
        cmocka_unit_test(a_codecs_failure_fails_the_engine),
        cmocka_unit_test(the_timeout_leaves_out_the_ranks_own_tasks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
