/* A sync with scatter=on, beside one that gives every rank the whole result. */
#include "tests/sync/fixture.h"

#include <gradweave/collectives.h>

#include <stdio.h>

/* Empty, shorter than the ranks are many, uneven, and one that has a bucket to itself. */
static const size_t COUNTS[] = {0, 1, 2, 77, 1200, 3001};
static const char *const ALGORITHMS[] = {"auto",    "striped",      "ring",   "tree",
                                         "halving", "hierarchical", "oneshot"};

typedef struct part {
    size_t first, end;
} part;

static part own_part(tensor t)
{
    const size_t length = (t.count + (size_t)world_size - 1) / (size_t)world_size;
    const size_t first = length * (size_t)world_rank;
    return (part){first, first + length < t.count ? first + length : t.count};
}

static model open_with(gw_engine *engine, const char *options, const char *more)
{
    char text[300];

    snprintf(text, sizeof text, "op=mean, bucket=8KiB, chunk=2KiB, %s, %s", options, more);
    model m = model_create(engine, text);
    for (size_t i = 0; i < LENGTH(COUNTS); i++)
        model_add(&m, GW_F32, COUNTS[i], COUNTS[i] == 1200 ? "shape=40x30" : NULL);
    assert_ok(gw_sync_commit(m.sync));
    return m;
}

static void take_step(const model *m, uint32_t seed)
{
    model_draw(m, seed);
    model_step(m);
}

static void assert_parts_near(const model *a, const model *b, double tolerance)
{
    for (int t = 0; t < a->count; t++)
        for (size_t i = own_part(a->tensors[t]).first; i < own_part(a->tensors[t]).end; i++)
            assert_true(fabs(tensor_get(a->tensors[t], i) - tensor_get(b->tensors[t], i)) <=
                        tolerance);
}

static void random_tensors_give_each_rank_its_part_of_the_result(void **state)
{
    for (size_t n = 0; n < LENGTH(ALGORITHMS); n++) {
        char algo[40];
        snprintf(algo, sizeof algo, "algo=%s", ALGORITHMS[n]);
        model m = open_with(*state, "scatter=on", algo), whole = open_with(*state, "", "");

        for (uint32_t step = 0; step < 3; step++) {
            const double weight = step == 0 ? 1 : world_rank + (step == 1);
            assert_ok(gw_sync_set_weight(m.sync, weight));
            assert_ok(gw_sync_set_weight(whole.sync, weight));
            take_step(&m, step);
            take_step(&whole, step);
            assert_parts_near(&m, &whole, 1e-6);
        }
        assert_int_equal(stat_of(&m, GW_SYNC_RAW_BYTES), stat_of(&m, GW_SYNC_BYTES_SENT));
        assert_ok(model_close(&m));
        assert_ok(model_close(&whole));
    }
}

/* The last tensor starts with a residual of 0.25, which its results must also bring. */
static void check_conservation(gw_engine *engine, const char *options, const char *algo)
{
    char more[60];
    snprintf(more, sizeof more, "scatter=on, algo=%s", algo);
    model m = open_with(engine, options, more), exact = open_with(engine, "", "");
    const int last = m.count - 1;
    const tensor lacking = tensor_make(GW_F32, COUNTS[last]);
    const part own = own_part(lacking);

    tensor_fill(lacking, 0.25);
    assert_ok(gw_sync_residual_set(m.sync, tensor_name(last), lacking.data, lacking.count));
    for (uint32_t step = 0; step < 5; step++) {
        take_step(&m, step);
        take_step(&exact, step);
        for (size_t i = own.first; i < own.end; i++)
            tensor_set(lacking, i,
                       tensor_get(lacking, i) + tensor_get(exact.tensors[last], i) -
                           tensor_get(m.tensors[last], i));
    }
    const tensor residual = model_residual(&m, last);
    for (size_t i = own.first; i < own.end; i++)
        if (fabs(tensor_get(lacking, i) - tensor_get(residual, i)) > 1e-4)
            fail_msg("with %s, %s, value %zu lacks %g, but its residual is %g", options, more, i,
                     tensor_get(lacking, i), tensor_get(residual, i));
    free(lacking.data);
    free(residual.data);
    assert_ok(model_close(&m));
    assert_ok(model_close(&exact));
}

static void random_gradients_are_delivered_or_owed(void **state)
{
    for (size_t n = 0; n < LENGTH(CODINGS); n++)
        if (CODINGS[n].conserves && CODINGS[n].momentum == 0) {
            check_conservation(*state, CODINGS[n].options, ALGORITHMS[n % LENGTH(ALGORITHMS)]);
            check_conservation(*state, CODINGS[n].options, "hierarchical");
        }
}

static void drive_sends_its_bits_and_keeps_idle_rows_at_zero(void **state)
{
    const size_t columns = 64, rows = 128 * (size_t)world_size;
    model m = model_create(*state, "scatter=on, codec=drive, bits=2");
    char shape[40];

    snprintf(shape, sizeof shape, "shape=%zux%zu", rows, columns);
    model_add(&m, GW_F32, rows * columns, shape);
    assert_ok(gw_sync_commit(m.sync));
    model_draw(&m, 1);
    for (size_t i = 0; i < rows * columns; i++)
        if (i / columns % 3 == 0)
            tensor_set(m.tensors[0], i, 0);
    model_step(&m);

    for (size_t i = own_part(m.tensors[0]).first; i < own_part(m.tensors[0]).end; i++)
        assert_int_equal(tensor_get(m.tensors[0], i) == 0, i / columns % 3 == 0);
    assert_int_equal(stat_of(&m, GW_SYNC_RAW_BYTES), 4 * (rows - 128) * columns);
    assert_true(stat_of(&m, GW_SYNC_BYTES_SENT) <= stat_of(&m, GW_SYNC_RAW_BYTES) / 13);
    assert_ok(model_close(&m));
}

static void pass_state(const model *from, const model *to)
{
    size_t bytes = 0;

    assert_ok(gw_sync_export(from->sync, NULL, 0, &bytes));
    const tensor image = tensor_make(GW_F32, bytes / sizeof(float) + 1);
    assert_ok(gw_sync_export(from->sync, image.data, bytes, &bytes));
    assert_ok(gw_sync_import(to->sync, image.data, bytes));
    free(image.data);
}

/* The NaN reaches only rank 0's part, and the undone step is finite everywhere. */
static void skipped_and_undone_steps_leave_no_trace_on_any_rank(void **state)
{
    for (size_t n = 0; n < LENGTH(CODINGS); n++) {
        model m = open_with(*state, CODINGS[n].options, "scatter=on, nonfinite=skip");
        model resumed = open_with(*state, CODINGS[n].options, "scatter=on, nonfinite=skip");

        take_step(&m, 0);
        pass_state(&m, &resumed);
        model_draw(&m, 1);
        if (is_last_rank())
            tensor_set(m.tensors[m.count - 1], 0, NAN);
        model_step(&m);
        assert_true(info_of(&m, 1).nonfinite);
        assert_model_equals(&m, 0);
        assert_ok(gw_sync_undo(m.sync));
        take_step(&m, 2);
        assert_ok(gw_sync_undo(m.sync));

        for (uint32_t step = 3; step < 7; step++) {
            take_step(&m, step);
            take_step(&resumed, step);
            assert_parts_near(&m, &resumed, 0);
        }
        assert_ok(model_close(&m));
        assert_ok(model_close(&resumed));
    }
}

static void an_undo_needs_a_step_and_its_backup(void **state)
{
    model m = open_with(*state, "codec=4bit", "nonfinite=skip");
    model plain = open_with(*state, "codec=4bit", "");

    assert_fails(gw_sync_undo(m.sync), GW_ERR_STATE, "directly follow");
    take_step(&m, 0);
    assert_ok(gw_sync_undo(m.sync));
    assert_fails(gw_sync_undo(m.sync), GW_ERR_STATE, "directly follow");
    take_step(&m, 0);
    assert_ok(gw_sync_set_loss_scale(m.sync, 2));
    assert_fails(gw_sync_undo(m.sync), GW_ERR_STATE, "directly follow");
    take_step(&plain, 0);
    assert_fails(gw_sync_undo(plain.sync), GW_ERR_STATE, "nonfinite=skip");
    assert_ok(model_close(&m));
    assert_ok(model_close(&plain));
}

static void scattering_refuses_what_needs_whole_results(void **state)
{
    gw_sync *sync = NULL;
    uint16_t halves[4];

    assert_fails(gw_sync_create(*state, "scatter=on, staleness=1", &sync), GW_ERR_OPTION,
                 "staleness");
    assert_fails(gw_sync_create(*state, "scatter=on, exchange=weights", &sync), GW_ERR_OPTION,
                 "remove scatter");
    assert_ok(gw_sync_create(*state, "scatter=on, codec=8bit", &sync));
    assert_fails(gw_sync_add(sync, "A", halves, 4, GW_F16, NULL, NULL), GW_ERR_UNSUPPORTED, "f16");
    assert_ok(gw_sync_destroy(sync));
}

static void a_reduce_scatter_under_a_name_takes_a_residual(void **state)
{
    const tensor in = tensor_make(GW_F32, 50 * (size_t)world_size), out = tensor_make(GW_F32, 50);

    assert_ok(gw_reduce_scatter(*state, "w", in.data, out.data, 50, NULL, GW_F32, "codec=32bit"));
    tensor_fill(in, 3);
    const gw_status status = gw_residual_set(*state, "w", in.data, in.count);
    assert_int_equal(status, world_size > 1 ? GW_OK : GW_ERR_STATE); /* a lone rank codes nothing */
    tensor_fill(in, 0);
    assert_ok(gw_reduce_scatter(*state, "w", in.data, out.data, 50, NULL, GW_F32, "codec=32bit"));
    for (size_t i = 0; i < out.count; i++)
        assert_true(fabs(tensor_get(out, i) - (status == GW_OK ? 3 : 0)) < 1e-5);
    free(in.data);
    free(out.data);
}

int test_scatter(void)
{
    const struct CMUnitTest scatter[] = {
        cmocka_unit_test(random_tensors_give_each_rank_its_part_of_the_result),
        cmocka_unit_test(random_gradients_are_delivered_or_owed),
        cmocka_unit_test(drive_sends_its_bits_and_keeps_idle_rows_at_zero),
        cmocka_unit_test(skipped_and_undone_steps_leave_no_trace_on_any_rank),
        cmocka_unit_test(an_undo_needs_a_step_and_its_backup),
        cmocka_unit_test(scattering_refuses_what_needs_whole_results),
        cmocka_unit_test(a_reduce_scatter_under_a_name_takes_a_residual),
    };
    return cmocka_run_group_tests(scatter, open_engine, close_engine);
}
