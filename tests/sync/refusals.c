/* Bad input is refused with its cause, and the sync goes on as if it had never come. */
#include "tests/sync/fixture.h"

#include <pthread.h>

static void assert_still_sums(model *m)
{
    model_fill(m, 1);
    model_step(m);
    assert_model_equals(m, world_size);
    assert_ok(model_close(m));
}

static void one_ranks_bad_create_fails_on_all(void **state)
{
    const bool bad = is_last_rank();
    gw_sync *sync = NULL;

    assert_fails(gw_sync_create(NULL, NULL, &sync), GW_ERR_ARGUMENT, "engine is NULL");
    assert_fails(gw_sync_create(*state, NULL, bad ? NULL : &sync), GW_ERR_ARGUMENT, "NULL");
    assert_fails(gw_sync_create(*state, bad ? "stalenes=1" : NULL, &sync), GW_ERR_OPTION,
                 "\"staleness\"");
    assert_fails(gw_sync_create(*state, "staleness=-1", &sync), GW_ERR_OPTION, "staleness");
    if (world_size > 1)
        assert_fails(gw_sync_create(*state, bad ? "staleness=1" : NULL, &sync), GW_ERR_MISMATCH,
                     "staleness");
    assert_null(sync);
}

static void a_bad_tensor_is_not_added(void **state)
{
    model m = model_create(*state, NULL);
    static float flat[12];
    int index = -1;

    model_add(&m, GW_F32, 4, NULL);
    assert_ok(gw_sync_add(m.sync, "middle", flat + 4, 4, GW_F32, NULL, NULL));
    const struct {
        const char *name;
        void *data;
        size_t count;
        const char *options, *words;
        gw_dtype type;
    } cases[] = {
        {"A", flat, 1, NULL, "already has a tensor of that name"},
        {NULL, flat, 1, NULL, "name is NULL"},
        {"x", NULL, 1, NULL, "data is NULL"},
        {"x", (char *)flat + 1, 1, NULL, "not aligned"},
        {"x", flat, 5, NULL, "overlaps that of \"middle\""},
        {"x", flat + 5, 1, NULL, "overlaps that of \"middle\""},
        {"x", flat + 7, 5, NULL, "overlaps that of \"middle\""},
        {"x", flat, 12, NULL, "overlaps that of \"middle\""},
        {"x", flat, SIZE_MAX / 2, NULL, "\"x\""},
        {"x", flat, 1, NULL, "\"x\"", GW_BYTE},
        {"x", flat, 1, NULL, "holds floats, not i32", GW_I32},
        {"x", flat, 1, NULL, "\"x\"", (gw_dtype)99},
        {"x", flat, 1, "staleness=1", "staleness"},
        {"x", flat, 1, "op=max, codec=1bit", "op=max"},
        {"x", flat, 4, "shape=2x3", "6 values, but its count is 4"},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        assert_int_not_equal(gw_sync_add(m.sync, cases[i].name, cases[i].data, cases[i].count,
                                         cases[i].type, cases[i].options, &index),
                             GW_OK);
        assert_non_null(strstr(gw_last_error(), cases[i].words));
    }
    assert_int_equal(index, -1);
    assert_ok(gw_sync_add(m.sync, "before", flat, 4, GW_F32, NULL, NULL));
    assert_ok(gw_sync_add(m.sync, "empty", flat + 5, 0, GW_F32, NULL, NULL));
    assert_ok(gw_sync_add(m.sync, "after", flat + 8, 4, GW_F32, NULL, &index));
    assert_int_equal(index, 4);
    assert_ok(model_close(&m));

    m = model_create(*state, "staleness=1");
    assert_fails(gw_sync_add(m.sync, "x", flat, 1, GW_F32, "op=min", NULL), GW_ERR_OPTION, "stale");
    assert_ok(model_close(&m));
}

static void ranks_that_add_different_tensors_fail_to_commit(void **state)
{
    const struct {
        const char *name;
        size_t count;
        gw_dtype type;
        const char *options, *words[2];
    } cases[] = {
        {"b", 8, GW_F32, NULL, {"rank 0 has \"a\"", "has \"b\""}},
        {"a", 6, GW_F32, NULL, {"count: rank 0 has 8", "has 6"}},
        {"a", 8, GW_F64, NULL, {"type", "\"a\""}},
        {"a", 8, GW_F32, "codec=4bit", {"codec", "4bit"}},
        {"a", 8, GW_F32, "shape=2x4", {"shape", "2x4"}},
        {NULL, 0, GW_F32, NULL, {"\"a\"", "tensor 1"}},
    };
    for (size_t i = 0; world_size > 1 && i < LENGTH(cases); i++) {
        model m = model_create(*state, NULL);
        double values[8];

        model_add(&m, GW_F32, 1, NULL);
        if (!is_last_rank())
            assert_ok(gw_sync_add(m.sync, "a", values, 8, GW_F32, NULL, NULL));
        else if (cases[i].name != NULL)
            assert_ok(gw_sync_add(m.sync, cases[i].name, values, cases[i].count, cases[i].type,
                                  cases[i].options, NULL));
        const gw_status status = gw_sync_commit(m.sync);
        assert_fails(status, GW_ERR_MISMATCH, cases[i].words[0]);
        assert_fails(status, GW_ERR_MISMATCH, cases[i].words[1]);
        assert_ok(model_close(&m));
    }
}

static void calls_out_of_order_are_refused(void **state)
{
    model m = model_create(*state, NULL);
    float extra = 0;
    int done = 0;

    model_add(&m, GW_F32, 4, NULL);
    model_add(&m, GW_F32, 4, NULL);
    assert_fails(gw_sync_ready(m.sync, 0), GW_ERR_STATE, "gw_sync_commit");
    assert_fails(gw_sync_set_weight(m.sync, 1), GW_ERR_STATE, "gw_sync_commit");
    assert_fails(gw_sync_test(m.sync, &done), GW_ERR_STATE, "gw_sync_commit");
    assert_fails(gw_sync_wait(m.sync), GW_ERR_STATE, "gw_sync_commit");
    assert_fails(gw_sync_drain(m.sync), GW_ERR_STATE, "gw_sync_commit");
    assert_fails(gw_sync_set_loss_scale(m.sync, 2), GW_ERR_STATE, "gw_sync_commit");
    assert_ok(gw_sync_commit(m.sync));
    assert_fails(gw_sync_commit(m.sync), GW_ERR_STATE, "committed already");
    assert_fails(gw_sync_add(m.sync, "x", &extra, 1, GW_F32, NULL, NULL), GW_ERR_STATE,
                 "committed");
    assert_fails(gw_sync_wait(m.sync), GW_ERR_STATE, "not marked \"A\", \"B\" ready in step 0");

    /* One rank opens the step. */
    model_fill(&m, 1);
    if (is_last_rank()) {
        assert_fails(gw_sync_ready_many(m.sync, NULL, 1), GW_ERR_ARGUMENT, "indices is NULL");
        assert_fails(gw_sync_ready_many(m.sync, (int[]){0, 2, 1}, 3), GW_ERR_ARGUMENT, "tensor 2");
        assert_fails(gw_sync_ready(m.sync, 0), GW_ERR_STATE, "\"A\" was marked twice in step 0");
        assert_fails(gw_sync_set_weight(m.sync, 2), GW_ERR_STATE, "has begun");
        assert_fails(gw_sync_wait(m.sync), GW_ERR_STATE, "not marked \"B\" ready");
    }
    assert_fails(gw_sync_drain(m.sync), GW_ERR_STATE, "step 0 is open");
    assert_fails(gw_sync_set_loss_scale(m.sync, 2), GW_ERR_STATE, "step 0 is open");
    assert_fails(gw_sync_residual_reset(m.sync, "A"), GW_ERR_STATE, "step 0 is open");
    for (int i = is_last_rank(); i < 2; i++)
        assert_ok(gw_sync_ready(m.sync, i));
    assert_ok(gw_sync_wait(m.sync));
    assert_model_equals(&m, world_size);
    assert_still_sums(&m);
}

static void numbers_out_of_range_are_refused(void **state)
{
    const double bad[] = {-1, NAN, INFINITY, 1e301};
    model m = model_open(*state, NULL, 2, 4);
    gw_step_info info;
    uint64_t value = 0;

    for (size_t i = 0; i < LENGTH(bad); i++) {
        assert_fails(gw_sync_set_weight(m.sync, bad[i]), GW_ERR_ARGUMENT, "a weight is");
        assert_fails(gw_sync_set_loss_scale(m.sync, is_last_rank() ? bad[i] : 2), GW_ERR_ARGUMENT,
                     "a loss scale is");
    }
    assert_fails(gw_sync_set_loss_scale(m.sync, 0), GW_ERR_ARGUMENT, "a loss scale is");
    if (world_size > 1)
        assert_fails(gw_sync_set_loss_scale(m.sync, 2 + world_rank), GW_ERR_MISMATCH, "the scale");
    assert_fails(gw_sync_ready(m.sync, -1), GW_ERR_ARGUMENT, "tensor -1");
    assert_fails(gw_sync_ready(m.sync, 2), GW_ERR_ARGUMENT, "tensor 2");
    assert_fails(gw_sync_step_info(m.sync, 0, &info), GW_ERR_ARGUMENT, "did not deliver step 0");
    assert_fails(gw_sync_counter(m.sync, (gw_sync_stat)99, &value), GW_ERR_ARGUMENT, "counter 99");
    assert_still_sums(&m);
}

static void null_pointers_are_refused(void **state)
{
    model m = model_open(*state, NULL, 1, 4);
    gw_step_info info;
    uint64_t number = 0;
    size_t bytes = 0;
    int done = 0;
    const gw_status statuses[] = {
        gw_sync_add(NULL, "x", &bytes, 1, GW_F32, NULL, NULL),
        gw_sync_memory(NULL, &bytes),
        gw_sync_memory(m.sync, NULL),
        gw_sync_commit(NULL),
        gw_sync_set_weight(NULL, 1),
        gw_sync_ready(NULL, 0),
        gw_sync_test(NULL, &done),
        gw_sync_test(m.sync, NULL),
        gw_sync_wait(NULL),
        gw_sync_drain(NULL),
        gw_sync_set_loss_scale(NULL, 2),
        gw_sync_delivered(NULL, &number, &number),
        gw_sync_delivered(m.sync, &number, NULL),
        gw_sync_step_info(NULL, 0, &info),
        gw_sync_step_info(m.sync, 0, NULL),
        gw_sync_counter(NULL, GW_SYNC_STEPS, &number),
        gw_sync_counter(m.sync, GW_SYNC_STEPS, NULL),
        gw_sync_residual_reset(NULL, "A"),
    };

    for (size_t i = 0; i < LENGTH(statuses); i++)
        assert_int_equal(statuses[i], GW_ERR_ARGUMENT);
    assert_ok(gw_sync_destroy(NULL));
    assert_still_sums(&m);
}

static void *wait_in_vain(void *sync)
{
    assert_fails(gw_sync_wait(sync), GW_ERR_STATE, "MPI_THREAD_MULTIPLE");
    return NULL;
}

static void only_the_main_thread_waits_unless_mpi_allows_more(void **state)
{
    if (has_thread_multiple())
        return;
    model m = model_open(*state, NULL, 1, 4);
    pthread_t thread;

    assert_int_equal(pthread_create(&thread, NULL, wait_in_vain, m.sync), 0);
    pthread_join(thread, NULL);
    assert_still_sums(&m);
}

static void a_sync_that_outlives_its_engine_can_only_be_destroyed(void **state)
{
    (void)state;
    gw_engine *engine = world_engine(NULL);
    model m = model_open(engine, "staleness=1", 1, 4);

    model_step(&m);
    meet(MPI_COMM_WORLD);
    assert_fails(gw_engine_destroy(engine), GW_ERR_STATE, "destroyed before");
    assert_fails(gw_sync_ready(m.sync, 0), GW_ERR_STATE, "destroyed before");
    assert_fails(gw_sync_residual_reset(m.sync, "A"), GW_ERR_STATE, "destroyed before");
    assert_fails(model_close(&m), GW_ERR_STATE, "undelivered");
}

int test_refusals(void)
{
    const struct CMUnitTest refusals[] = {
        cmocka_unit_test(one_ranks_bad_create_fails_on_all),
        cmocka_unit_test(a_bad_tensor_is_not_added),
        cmocka_unit_test(ranks_that_add_different_tensors_fail_to_commit),
        cmocka_unit_test(calls_out_of_order_are_refused),
        cmocka_unit_test(numbers_out_of_range_are_refused),
        cmocka_unit_test(null_pointers_are_refused),
        cmocka_unit_test(only_the_main_thread_waits_unless_mpi_allows_more),
        cmocka_unit_test(a_sync_that_outlives_its_engine_can_only_be_destroyed),
    };
    return cmocka_run_group_tests(refusals, open_engine, close_engine);
}
