/* Reading, setting and resetting residuals, of a sync's tensors and of named plans. */
#include "tests/sync/fixture.h"

#include <gradweave/collectives.h>

#include <stdio.h>

enum {
    COUNT = 240 /* a multiple of every number of ranks here */
};

static void assert_near_pattern(tensor t, double factor, double tolerance)
{
    for (size_t i = 0; i < t.count; i++)
        if (!(fabs(tensor_get(t, i) - factor * pattern(i, 0)) <= tolerance))
            fail_msg("value %zu is %g, not %g", i, tensor_get(t, i), factor * pattern(i, 0));
}

static void add_to(tensor sum, tensor t)
{
    for (size_t i = 0; i < t.count; i++)
        tensor_set(sum, i, tensor_get(sum, i) + tensor_get(t, i));
}

static void a_residual_that_is_set_is_read_and_then_delivered(void **state)
{
    const char *const kinds[] = {"codec=none",
                                 "codec=8bit",
                                 "codec=8bit, op=mean, algo=ring",
                                 "codec=drive",
                                 "codec=topk, ratio=0.5, op=mean",
                                 "codec=randk, ratio=1"};

    for (size_t k = 0; k < LENGTH(kinds); k++) {
        char options[100];
        snprintf(options, sizeof options, "%s, %s, staleness=1, lag=bounded", kinds[k],
                 if_blocked(kinds[k], "block=32"));
        model m = model_open(*state, options, 3, COUNT);
        const tensor t = tensor_make(GW_F32, COUNT);

        model_draw(&m, 0);
        model_step(&m);
        assert_ok(gw_sync_drain(m.sync));
        const tensor neighbour = model_residual(&m, 2);
        fill_pattern(t, 0, 0);
        assert_ok(gw_sync_residual_set(m.sync, "B", t.data, COUNT));
        assert_ok(gw_sync_residual_reset(m.sync, "A"));
        const tensor got[] = {model_residual(&m, 0), model_residual(&m, 1), model_residual(&m, 2)};
        assert_all_equal(got[0], 0);
        assert_near_pattern(got[1], 1, 1e-4);
        assert_memory_equal(got[2].data, neighbour.data, neighbour.bytes);

        tensor_fill(t, 0);
        for (int step = 0; step < 4; step++) {
            model_fill(&m, 0);
            model_step(&m);
            add_to(t, m.tensors[1]);
            free(model_residual(&m, 1).data); /* the same on all ranks, whatever each delivered */
        }
        assert_ok(gw_sync_drain(m.sync));
        add_to(t, m.tensors[1]);
        assert_near_pattern(t, 1, 1e-3);

        for (size_t i = 0; i < LENGTH(got); i++)
            free(got[i].data);
        free(neighbour.data);
        free(t.data);
        assert_ok(model_close(&m));
    }
}

static void a_residual_outlasts_skips_and_follows_the_loss_scale(void **state)
{
    model m = model_open(*state, "nonfinite=skip", 1, COUNT);

    fill_pattern(m.tensors[0], 0, 0);
    assert_ok(gw_sync_residual_set(m.sync, "A", m.tensors[0].data, COUNT));
    model_fill(&m, NAN);
    model_step(&m);
    assert_model_equals(&m, 0);
    assert_ok(gw_sync_set_loss_scale(m.sync, 4));
    model_step(&m);
    assert_pattern(m.tensors[0], 4, 0);
    model_fill(&m, 0);
    model_step(&m);
    assert_model_equals(&m, 0);
    assert_ok(model_close(&m));
}

static void an_allreduce_shows_and_takes_its_residual(void **state)
{
    const char *options = "codec=1bit, op=mean, block=32";
    const tensor t = tensor_make(GW_F64, COUNT);
    const tensor residual = tensor_make(GW_F64, COUNT);

    fill_pattern(t, world_rank, 0);
    assert_ok(reduce(*state, "w", t, t, options));
    assert_ok(gw_residual_get(*state, "w", residual.data, COUNT));
    assert_same_on_all_ranks(MPI_COMM_WORLD, residual.data, residual.bytes);
    assert_true(world_size == 1 || tensor_get(residual, 0) != 0);
    add_to(t, residual);
    assert_near_pattern(t, pattern_sum(world_size) / world_size, 1e-10);

    assert_ok(gw_residual_reset(*state, "w"));
    tensor_fill(t, 0);
    assert_ok(reduce(*state, "w", t, t, options));
    assert_all_equal(t, 0);

    tensor_fill(residual, 3);
    if (world_size > 1) {
        assert_ok(gw_residual_set(*state, "w", residual.data, COUNT));
        assert_ok(reduce(*state, "w", t, t, options));
        assert_all_equal(t, 3);
    }
    assert_ok(gw_forget(*state, "w"));
    free(residual.data);
    free(t.data);
}

static void a_sparsifier_takes_a_residual_without_coding_a_total(void **state)
{
    const tensor t = tensor_make(GW_F32, COUNT);

    for (int by_host = 0; world_size > 1 && by_host <= 1; by_host++) {
        gw_engine *engine = by_host ? world_engine("hosts=2") : *state;
        const char *options =
            by_host ? "codec=topk, ratio=1, algo=hierarchical" : "codec=randk, ratio=1";

        assert_ok(reduce(engine, "w", t, t, options));
        fill_pattern(t, 0, 0);
        assert_ok(gw_residual_set(engine, "w", t.data, COUNT));
        tensor_fill(t, 0);
        assert_ok(reduce(engine, "w", t, t, options));
        assert_near_pattern(t, 1, 1e-4);
        assert_ok(by_host ? gw_engine_destroy(engine) : gw_forget(engine, "w"));
    }
    free(t.data);
}

static void a_reduce_scatter_shows_the_residual_of_the_whole_tensor(void **state)
{
    const tensor t = tensor_make(GW_F32, COUNT);
    const tensor residual = tensor_make(GW_F32, COUNT);
    const size_t part = COUNT / world_size;
    float *mine = (float *)t.data + world_rank * part;

    fill_pattern(t, world_rank, 0);
    assert_ok(gw_reduce_scatter(*state, "w", t.data, mine, part, NULL, GW_F32, "codec=2bit"));
    assert_ok(gw_allgather(*state, mine, t.data, part, NULL, GW_F32, NULL));
    assert_ok(gw_residual_get(*state, "w", residual.data, COUNT));
    add_to(t, residual);
    assert_near_pattern(t, pattern_sum(world_size), 1e-3);
    assert_ok(gw_forget(*state, "w"));
    free(residual.data);
    free(t.data);
}

static void one_ranks_bad_call_on_a_tensor_fails_on_all(void **state)
{
    model m = model_create(*state, "codec=1bit");
    float good[3] = {1, 2, 3};
    float nan[3] = {1, NAN, 3};
    float other[3] = {1, 2, 4};
    const bool bad = is_last_rank();

    model_add(&m, GW_F32, 3, NULL);
    model_add(&m, GW_F32, 3, "codec=none, op=max");
    assert_fails(gw_sync_residual_reset(m.sync, "A"), GW_ERR_STATE, "not been committed");
    assert_ok(gw_sync_commit(m.sync));
    assert_ok(gw_sync_residual_set(m.sync, "A", good, 3));

    assert_fails(gw_sync_residual_reset(m.sync, bad ? "Z" : "A"), GW_ERR_ARGUMENT,
                 "no such tensor");
    assert_fails(gw_sync_residual_reset(m.sync, bad ? NULL : "A"), GW_ERR_ARGUMENT, "name is NULL");
    assert_fails(gw_sync_residual_get(m.sync, "A", good, bad ? 2 : 3), GW_ERR_ARGUMENT,
                 "has 3 values, not 2");
    assert_fails(gw_sync_residual_get(m.sync, "A", bad ? NULL : good, 3), GW_ERR_ARGUMENT, "NULL");
    assert_fails(gw_sync_residual_set(m.sync, "A", bad ? nan : other, 3), GW_ERR_ARGUMENT, "NaN");
    assert_fails(gw_sync_residual_set(m.sync, "B", good, 3), GW_ERR_STATE, "op=max");
    if (world_size > 1) {
        assert_fails(gw_sync_residual_set(m.sync, "A", bad ? other : good, 3), GW_ERR_MISMATCH,
                     "the values");
        assert_fails(gw_sync_residual_reset(m.sync, bad ? "B" : "A"), GW_ERR_MISMATCH, "\"B\"");
    }
    assert_ok(gw_sync_residual_get(m.sync, "A", other, 3));
    assert_memory_equal(other, good, sizeof good);
    assert_ok(model_close(&m));
}

static void one_ranks_bad_call_on_a_name_fails_on_all(void **state)
{
    float values[2] = {1, 2};
    gw_request *request = NULL;
    const bool bad = is_last_rank();

    assert_ok(gw_allreduce(*state, "w", values, values, 2, GW_F32, NULL));
    assert_fails(gw_residual_reset(NULL, "w"), GW_ERR_ARGUMENT, "engine is NULL");
    assert_fails(gw_residual_reset(*state, bad ? "v" : "w"), GW_ERR_ARGUMENT, "has no plan");
    assert_fails(gw_residual_get(*state, "w", values, bad ? 1 : 2), GW_ERR_ARGUMENT, "not 1");
    assert_fails(gw_residual_set(*state, "w", values, 2), GW_ERR_STATE, "no place");
    assert_ok(gw_iallreduce(*state, "w", values, values, 2, GW_F32, NULL, &request));
    assert_fails(gw_residual_reset(*state, "w"), GW_ERR_STATE, "request");
    assert_ok(gw_request_wait(&request));
    assert_ok(gw_residual_get(*state, "w", values, 2));
    assert_true(values[0] == 0 && values[1] == 0);
    assert_ok(gw_forget(*state, "w"));
}

int test_residuals(void)
{
    const struct CMUnitTest residuals[] = {
        cmocka_unit_test(a_residual_that_is_set_is_read_and_then_delivered),
        cmocka_unit_test(a_residual_outlasts_skips_and_follows_the_loss_scale),
        cmocka_unit_test(an_allreduce_shows_and_takes_its_residual),
        cmocka_unit_test(a_sparsifier_takes_a_residual_without_coding_a_total),
        cmocka_unit_test(a_reduce_scatter_shows_the_residual_of_the_whole_tensor),
        cmocka_unit_test(one_ranks_bad_call_on_a_tensor_fails_on_all),
        cmocka_unit_test(one_ranks_bad_call_on_a_name_fails_on_all),
    };
    return cmocka_run_group_tests(residuals, open_engine, close_engine);
}
