/* Results, residuals and deliveries at the ends of their type's range. */
#include "tests/support/values.h"
#include "tests/sync/fixture.h"

#include <float.h>
#include <stdio.h>

enum {
    COUNT = 2500 /* two groups of 1,024 and a part of one */
};

/* A sync of one tensor, "A", of any type but f64. */
typedef struct run {
    model m;
    gw_dtype type;
    float values[COUNT];   /* or as many halves */
    double total[COUNT];   /* of the deliveries without a step that was not finite */
    float residual[COUNT]; /* when last read */
} run;

static void run_open(run *r, gw_engine *engine, gw_dtype type, const char *options,
                     const char *more)
{
    char text[200];

    snprintf(text, sizeof text, "%s, %s", options, more);
    *r = (run){.m = model_create(engine, text), .type = type};
    assert_ok(gw_sync_add(r->m.sync, "A", r->values, COUNT, type, NULL, NULL));
    assert_ok(gw_sync_commit(r->m.sync));
}

static double at(const run *r, size_t i)
{
    return value_at(r->type, r->values, i);
}

static void fill(run *r, double value)
{
    for (size_t i = 0; i < COUNT; i++)
        value_set(r->type, r->values, i, value);
}

static uint64_t nonfinite_steps(const run *r)
{
    return stat_of(&r->m, GW_SYNC_NONFINITE_STEPS);
}

/* After a wait or a drain. A delivery that is not reported must be finite. */
static void take(run *r, uint64_t nonfinite_before)
{
    for (size_t i = 0; i < COUNT; i++) {
        assert_true(isfinite(at(r, i)) || nonfinite_steps(r) > nonfinite_before);
        r->total[i] += isfinite(at(r, i)) ? at(r, i) : 0;
    }
}

static void step(run *r)
{
    const uint64_t before = nonfinite_steps(r);

    assert_ok(gw_sync_ready(r->m.sync, 0));
    assert_ok(gw_sync_wait(r->m.sync));
    take(r, before);
}

static void steps_on(run *r, int steps, double value)
{
    for (int i = 0; i < steps; i++) {
        fill(r, value);
        step(r);
    }
}

static void drain(run *r)
{
    const uint64_t before = nonfinite_steps(r);

    assert_ok(gw_sync_drain(r->m.sync));
    take(r, before);
}

static void read_residual(run *r)
{
    assert_ok(gw_sync_residual_get(r->m.sync, "A", r->residual, COUNT));
}

static void set_residual(run *r, float value)
{
    for (size_t i = 0; i < COUNT; i++)
        r->residual[i] = value;
    assert_ok(gw_sync_residual_set(r->m.sync, "A", r->residual, COUNT));
}

static void assert_values(const run *r, double value)
{
    for (size_t i = 0; i < COUNT; i++)
        if (at(r, i) != value)
            fail_msg("value %zu is %g, not %g", i, at(r, i), value);
}

/* Up to the rounding of each delivery. */
static void assert_total(const run *r, double value)
{
    const double tolerance = fabs(value) * (r->type == GW_BF16 ? 0x1p-7 : 0x1p-10);

    for (size_t i = 0; i < COUNT; i++)
        if (!(fabs(r->total[i] - value) <= tolerance))
            fail_msg("%g was delivered at %zu, not %g", r->total[i], i, value);
}

static const char *checkpoint_path(void)
{
    static char path[64];
    snprintf(path, sizeof path, "ranges-%d.safetensors", world_size);
    return path;
}

static void move_state(const run *from, const run *to)
{
    assert_ok(gw_sync_save(from->m.sync, checkpoint_path()));
    assert_ok(gw_sync_load(to->m.sync, checkpoint_path()));
    if (world_rank == 0)
        assert_int_equal(remove(checkpoint_path()), 0);
}

/* Residuals and momentum */

static void what_an_f16_result_has_no_room_for_comes_later(void **state)
{
    static const coding kinds[] = {
        {"codec=topk, ratio=0.1"},
        {"codec=topk, ratio=0.1, staleness=2, lag=bounded, chunk=2KiB"},
        {"codec=randk, ratio=0.1, feedback=on"},
        {"codec=topk, ratio=0.2, momentum=0.5", .momentum = 0.5},
        {"codec=8bit, momentum=0.75, algo=ring", .momentum = 0.75},
        {"codec=none, momentum=0.75, algo=tree", .momentum = 0.75},
    };
    static const char *const modes[] = {"op=mean, nonfinite=skip", "op=sum, nonfinite=skip",
                                        "op=mean"};
    run r;

    for (size_t n = 0; n < LENGTH(kinds) * LENGTH(modes); n++) {
        const coding *kind = &kinds[n / LENGTH(modes)];
        const int terms = n % LENGTH(modes) == 1 ? world_size : 1;

        run_open(&r, *state, GW_F16, kind->options, modes[n % LENGTH(modes)]);
        steps_on(&r, 16, -24576.0 / terms);
        steps_on(&r, 40, 0);
        drain(&r);
        assert_int_equal(nonfinite_steps(&r), 0);
        assert_total(&r, -24576 * 16 / (1 - kind->momentum));
        assert_same_on_all_ranks(MPI_COMM_WORLD, r.values, sizeof r.values);
        assert_ok(model_close(&r.m));
    }
}

static void a_named_allreduce_carries_it_too(void **state)
{
    static const char *const kinds[] = {"op=mean, codec=topk, ratio=0.1", "op=mean, momentum=0.75"};

    for (size_t n = 0; n < LENGTH(kinds); n++) {
        run r = {.type = GW_F16};
        for (int step = 0; step < 56; step++) {
            fill(&r, step < 16 ? -24576 : 0);
            assert_ok(gw_allreduce(*state, "A", r.values, r.values, COUNT, GW_F16, kinds[n]));
            for (size_t i = 0; i < COUNT; i++)
                r.total[i] += at(&r, i);
        }
        assert_total(&r, -24576 * 16 * (n == 0 ? 1 : 4));
        assert_ok(gw_forget(*state, "A"));
    }
}

/* The ranks' largest values add up to more than f16 holds, but lie at different places. */
static void a_sum_is_reported_only_where_the_inputs_themselves_overflow(void **state)
{
    run r;

    run_open(&r, *state, GW_F16, "codec=topk, ratio=0.1", "nonfinite=skip");
    for (int i = 0; i < 12; i++) {
        for (size_t j = 0; j < COUNT; j++)
            value_set(GW_F16, r.values, j, (int)j % world_size == world_rank ? 40000 : 0);
        step(&r);
    }
    assert_int_equal(nonfinite_steps(&r), 0);

    for (int weighted = 0; weighted <= 1; weighted++) {
        if (!weighted && world_size == 1)
            continue;
        const uint64_t before = nonfinite_steps(&r);
        assert_ok(gw_sync_set_weight(r.m.sync, weighted ? 8 : 1));
        steps_on(&r, 1, weighted ? 10000 : 40000);
        assert_int_equal(nonfinite_steps(&r), before + 1);
        assert_values(&r, 0);
    }
    assert_ok(gw_sync_set_loss_scale(r.m.sync, 0.5));
    read_residual(&r);
    for (size_t i = 0; i < COUNT; i++)
        r.total[i] = r.total[i] / 2 + r.residual[i];
    assert_total(&r, 12 * 20000);
    assert_ok(model_close(&r.m));
}

static void a_true_overflow_that_is_delivered_is_infinite_and_not_carried(void **state)
{
    run r;

    run_open(&r, *state, GW_F16, "codec=topk", "ratio=1, momentum=0.5");
    assert_ok(gw_sync_set_weight(r.m.sync, 2));
    steps_on(&r, 1, 40000);
    assert_values(&r, INFINITY);
    read_residual(&r);
    for (size_t i = 0; i < COUNT; i++)
        assert_true(r.residual[i] == 0);
    assert_ok(model_close(&r.m));
}

static void a_residual_beyond_the_range_is_delivered_over_several_steps(void **state)
{
    static const char *const kinds[] = {
        "codec=none", "codec=none, staleness=1", "codec=none, momentum=0.5",         "codec=drive",
        "codec=8bit", "codec=topk, ratio=1",     "codec=randk, ratio=1, feedback=on"};
    run r;

    for (size_t n = 0; n < 2 * LENGTH(kinds); n++) {
        run_open(&r, *state, GW_F16, kinds[n / 2], n % 2 ? "op=mean" : "nonfinite=skip");
        set_residual(&r, 300000);
        steps_on(&r, 2, 0);
        assert_values(&r, 65504);
        steps_on(&r, 5, 0);
        drain(&r);
        assert_int_equal(nonfinite_steps(&r), 0);
        assert_total(&r, 300000);
        assert_ok(model_close(&r.m));
    }
}

static void residuals_whose_sum_passes_f32_stall_nothing(void **state)
{
    static const char *const kinds[] = {"codec=none", "codec=topk, ratio=1",
                                        "codec=randk, ratio=1, feedback=on", "codec=8bit"};
    const double input = 0x1p123;
    run r;

    for (size_t n = 0; n < 2 * LENGTH(kinds); n++) {
        run_open(&r, *state, n % 2 ? GW_BF16 : GW_F32, kinds[n / 2], "op=mean, nonfinite=skip");
        set_residual(&r, FLT_MAX);
        steps_on(&r, 1, input);
        steps_on(&r, 17 * world_size, 0);
        assert_int_equal(nonfinite_steps(&r), 0);
        assert_total(&r, FLT_MAX + input);
        assert_ok(model_close(&r.m));
    }

    /* The velocities would reach ten times the input. */
    run_open(&r, *state, GW_F32, "momentum=0.9", "nonfinite=skip");
    steps_on(&r, 12, 0x1p126 / world_size);
    assert_int_equal(nonfinite_steps(&r), 0);
    assert_ok(model_close(&r.m));
}

static void a_velocity_that_outgrows_f32_with_the_loss_scale_saturates(void **state)
{
    run r;

    run_open(&r, *state, GW_F32, "momentum=0.125", "op=mean");
    steps_on(&r, 1, 1e20);
    assert_ok(gw_sync_set_loss_scale(r.m.sync, 1e30));
    steps_on(&r, 1, 0);
    assert_int_equal(nonfinite_steps(&r), 0);
    assert_ok(model_close(&r.m));
}

static void a_carry_survives_a_checkpoint_bit_for_bit(void **state)
{
    static const char *const options = "codec=topk, ratio=0.1, nonfinite=skip";
    run r, resumed, exact;

    run_open(&r, *state, GW_F16, options, "op=mean");
    run_open(&resumed, *state, GW_F16, options, "op=mean");
    run_open(&exact, *state, GW_F16, "nonfinite=skip", "op=mean");
    steps_on(&r, 9, 30001);
    move_state(&r, &resumed);
    move_state(&r, &exact);
    memcpy(exact.total, r.total, sizeof r.total);

    for (int i = 0; i < 8; i++) {
        steps_on(&r, 1, i == 1 ? NAN : 1000.5);
        steps_on(&resumed, 1, i == 1 ? NAN : 1000.5);
        assert_memory_equal(r.values, resumed.values, sizeof r.values);
    }
    steps_on(&exact, 5, 0);
    assert_total(&exact, 9 * 30000);
    assert_ok(model_close(&r.m));
    assert_ok(model_close(&resumed.m));
    assert_ok(model_close(&exact.m));
}

/* Deliveries */

static void a_delivery_that_overflows_is_not_finite(void **state)
{
    static const gw_dtype types[] = {GW_F16, GW_BF16, GW_F32};
    run r;

    for (size_t n = 0; n < 2 * LENGTH(types); n++) {
        const bool skips = n % 2;
        const double large = types[n / 2] == GW_F16 ? 0x1p15 : 0x1p127;
        run_open(&r, *state, types[n / 2], "staleness=2", skips ? "nonfinite=skip" : "op=sum");

        steps_on(&r, 2, world_rank == 0 ? large : 0);
        drain(&r);
        assert_true(info_of(&r.m, 0).nonfinite && info_of(&r.m, 1).nonfinite);
        assert_values(&r, skips ? 0 : INFINITY);

        steps_on(&r, 1, world_rank == 0 ? large : 0);
        steps_on(&r, 1, world_rank == 0 ? large / 2 : 0);
        assert_ok(gw_sync_set_loss_scale(r.m.sync, 2));
        steps_on(&r, 1, 0);
        assert_true(info_of(&r.m, 2).nonfinite);
        assert_values(&r, skips ? 0 : INFINITY);
        steps_on(&r, 1, 0);
        assert_false(info_of(&r.m, 3).nonfinite);
        assert_values(&r, large);
        drain(&r);
        assert_int_equal(nonfinite_steps(&r), 3);
        assert_ok(model_close(&r.m));
    }
}

static void a_bounded_lag_never_adds_steps_that_overflow_together(void **state)
{
    run r;

    run_open(&r, *state, GW_F16, "staleness=2, lag=bounded", "op=mean, nonfinite=skip");
    for (int i = 0; i < 12; i++) {
        if (is_last_rank() && i % 3 == 0)
            sleep_seconds(5e-3);
        steps_on(&r, 1, i < 10 ? 40000 : 0);
    }
    drain(&r);
    assert_int_equal(nonfinite_steps(&r), 0);
    assert_total(&r, 10 * 40000);
    assert_ok(model_close(&r.m));
}

/* The loop of a gradient scaler, which looks at nothing but the delivery. */
static void a_dynamic_loss_scale_stays_the_same_on_all_ranks(void **state)
{
    static const char *const kinds[] = {"lag=fixed", "lag=bounded", "lag=bounded, codec=topk"};
    rng delays = rng_seeded((uint32_t)world_rank);
    run r;

    for (size_t k = 0; k < LENGTH(kinds); k++) {
        double scales[40] = {1};
        run_open(&r, *state, GW_F16, kinds[k], "staleness=2, op=mean, nonfinite=skip");

        for (size_t i = 0, clean = 0; i + 1 < LENGTH(scales); i++) {
            const uint64_t before = nonfinite_steps(&r);
            sleep_seconds(2e-3 * rng_uniform(&delays));
            steps_on(&r, 1, i == 4 ? NAN : 3000 * scales[i]);

            const bool skipped = nonfinite_steps(&r) > before;
            assert_true(skipped ? at(&r, 0) == 0 : i != 6);
            clean = skipped ? 0 : clean + 1;
            scales[i + 1] = scales[i] * (skipped ? 0.5 : clean % 3 == 0 ? 2 : 1);
            assert_ok(gw_sync_set_loss_scale(r.m.sync, scales[i + 1]));
        }
        assert_same_on_all_ranks(MPI_COMM_WORLD, scales, sizeof scales);
        assert_in_range(nonfinite_steps(&r), 2, 20);
        drain(&r);
        assert_ok(model_close(&r.m));
    }
}

/* The last rank delivers the first step at once. The others have ended both before it begins. */
static void two_steps_with_one_rank_ahead(run *r, double first, double second)
{
    if (is_last_rank())
        meet(MPI_COMM_WORLD);
    fill(r, first);
    assert_ok(gw_sync_ready(r->m.sync, 0));
    /* Each test collects what has arrived, and only collected steps have their bytes counted. */
    for (int done = 0; is_last_rank() && stat_of(&r->m, GW_SYNC_BYTES_SENT) == 0;
         sleep_seconds(1e-3))
        assert_ok(gw_sync_test(r->m.sync, &done));
    assert_ok(gw_sync_wait(r->m.sync));
    take(r, 0);
    steps_on(r, 1, second);
    if (!is_last_rank())
        meet(MPI_COMM_WORLD);
}

static void ranks_that_have_delivered_different_steps_agree_on_an_overflow(void **state)
{
    run r;

    if (world_size == 1)
        return;
    run_open(&r, *state, GW_F16, "staleness=2, lag=bounded", "op=mean, nonfinite=skip");
    two_steps_with_one_rank_ahead(&r, 10000, 60000);
    assert_int_equal(stat_of(&r.m, GW_SYNC_LAG), is_last_rank() ? 1 : 2);
    assert_fails(gw_sync_set_loss_scale(r.m.sync, 8), GW_ERR_STATE, "call gw_sync_drain first");

    /* Steps 0 and 1 overflow together, which the last rank does not see. */
    drain(&r);
    assert_true(info_of(&r.m, 1).nonfinite);
    assert_int_equal(nonfinite_steps(&r), 1);
    assert_total(&r, 10000);
    assert_ok(model_close(&r.m));
}

/* Carries */

static void a_drain_delivers_a_residual_without_feedback(void **state)
{
    static const char *const kinds[] = {"staleness=0", "staleness=2", "staleness=2, lag=bounded"};
    run r;

    for (size_t n = 0; n < 2 * LENGTH(kinds); n++) {
        run_open(&r, *state, n % 2 ? GW_F16 : GW_F32, kinds[n / 2], "op=mean");
        steps_on(&r, 1, 1);
        set_residual(&r, 8);
        drain(&r);
        assert_total(&r, 9);
        drain(&r);
        assert_values(&r, 0);
        assert_ok(model_close(&r.m));
    }
}

static void a_drain_that_is_discarded_keeps_the_carry(void **state)
{
    run r;

    for (int skips = 0; skips <= 1; skips++) {
        run_open(&r, *state, GW_F16, "staleness=1", skips ? "nonfinite=skip" : "op=sum");
        set_residual(&r, 100000);
        steps_on(&r, 1, NAN);
        drain(&r);
        assert_true(info_of(&r.m, 0).nonfinite);
        drain(&r);
        assert_values(&r, 65504);
        drain(&r);
        assert_total(&r, 100000);
        assert_ok(model_close(&r.m));
    }
}

static void a_drain_delivers_the_steps_that_a_load_had_no_slot_for(void **state)
{
    static const char *const kinds[] = {"staleness=0", "staleness=1", "staleness=1, codec=8bit"};
    run saved, r;

    run_open(&saved, *state, GW_F16, "staleness=3", "op=mean");
    steps_on(&saved, 3, 100);
    for (size_t n = 0; n < LENGTH(kinds); n++) {
        run_open(&r, *state, GW_F16, kinds[n], "op=mean");
        move_state(&saved, &r);
        drain(&r);
        assert_values(&r, 300);
        assert_ok(model_close(&r.m));
    }
    drain(&saved);
    assert_ok(model_close(&saved.m));
}

/* Weights */

static void weighted_halves_are_rounded_once(void **state)
{
    static const char *const algos[] = {"algo=striped", "algo=ring", "algo=tree", "algo=halving"};
    run halves, floats;

    for (size_t n = 0; n < 4 * LENGTH(algos); n++) {
        const char *op = n % 2 ? "op=sum, chunk=1MiB" : "op=mean, chunk=1MiB";
        const gw_dtype type = n / 2 % 2 ? GW_BF16 : GW_F16;
        rng draws = rng_seeded((uint32_t)(100 * n) + (uint32_t)world_rank);
        run_open(&halves, *state, type, algos[n / 4], op);
        run_open(&floats, *state, GW_F32, algos[n / 4], op);

        for (int i = 0; i < 3; i++) {
            const double weight = i == 1 && world_rank == 1 ? 0 : rng_uniform(&draws) / world_size;
            for (size_t j = 0; j < COUNT; j++) {
                value_set(type, halves.values, j, weight > 0 ? 65000 * rng_uniform(&draws) : NAN);
                floats.values[j] = (float)at(&halves, j);
            }
            assert_ok(gw_sync_set_weight(halves.m.sync, weight));
            assert_ok(gw_sync_set_weight(floats.m.sync, weight));
            step(&halves);
            step(&floats);
            for (size_t j = 0; j < COUNT; j++) {
                uint16_t rounded;
                value_set(type, &rounded, 0, floats.values[j]);
                assert_true(at(&halves, j) == value_at(type, &rounded, 0));
            }
        }
        assert_int_equal(nonfinite_steps(&halves), 0);
        assert_ok(model_close(&halves.m));
        assert_ok(model_close(&floats.m));
    }
}

int test_ranges(void)
{
    const struct CMUnitTest ranges[] = {
        cmocka_unit_test(what_an_f16_result_has_no_room_for_comes_later),
        cmocka_unit_test(a_named_allreduce_carries_it_too),
        cmocka_unit_test(a_sum_is_reported_only_where_the_inputs_themselves_overflow),
        cmocka_unit_test(a_true_overflow_that_is_delivered_is_infinite_and_not_carried),
        cmocka_unit_test(a_residual_beyond_the_range_is_delivered_over_several_steps),
        cmocka_unit_test(residuals_whose_sum_passes_f32_stall_nothing),
        cmocka_unit_test(a_velocity_that_outgrows_f32_with_the_loss_scale_saturates),
        cmocka_unit_test(a_carry_survives_a_checkpoint_bit_for_bit),
        cmocka_unit_test(a_delivery_that_overflows_is_not_finite),
        cmocka_unit_test(a_bounded_lag_never_adds_steps_that_overflow_together),
        cmocka_unit_test(a_dynamic_loss_scale_stays_the_same_on_all_ranks),
        cmocka_unit_test(ranks_that_have_delivered_different_steps_agree_on_an_overflow),
        cmocka_unit_test(a_drain_delivers_a_residual_without_feedback),
        cmocka_unit_test(a_drain_that_is_discarded_keeps_the_carry),
        cmocka_unit_test(a_drain_delivers_the_steps_that_a_load_had_no_slot_for),
        cmocka_unit_test(weighted_halves_are_rounded_once),
    };
    return cmocka_run_group_tests(ranges, open_engine, close_engine);
}
