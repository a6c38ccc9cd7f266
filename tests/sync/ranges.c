/* One step's result at the end of its type's range: with residuals, momentum and weights. */
#include "tests/sync/one_tensor.h"

#include <gradweave/collectives.h>
#include <gradweave/residuals.h>

#include <float.h>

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

/* Each place has its value on one rank, so that a probe at a wrong place or rank would show. */
static void spread_over_ranks(uint16_t *values, size_t count, double value)
{
    for (size_t i = 0; i < count; i++)
        value_set(GW_F16, values, i, (int)i % world_size == world_rank ? value : 0);
}

static void scatter(gw_engine *engine, run *r, const uint16_t *in, const char *options)
{
    assert_ok(gw_reduce_scatter(engine, "A", in, r->values, COUNT, NULL, GW_F16, options));
    for (size_t i = 0; i < COUNT; i++)
        r->total[i] += at(r, i);
}

static void a_reduce_scatter_carries_it_too(void **state)
{
    static const char *const kinds[] = {"codec=topk, ratio=0.1", "codec=topk, ratio=0.1, op=mean",
                                        "codec=randk, ratio=0.1, feedback=on, chunk=2KiB",
                                        "codec=4bit, range=0.5, algo=ring",
                                        "codec=8bit, range=0.5, self=on"};
    const size_t count = COUNT * (size_t)world_size;
    uint16_t *in = test_calloc(count, sizeof *in);
    float *owed = test_calloc(count, sizeof *owed);

    for (size_t n = 0; n < LENGTH(kinds); n++) {
        run r = {.type = GW_F16};
        spread_over_ranks(in, count, 60000);
        for (int step = 0; step < 12; step++)
            scatter(*state, &r, in, kinds[n]);
        assert_ok(gw_residual_get(*state, "A", owed, count));
        for (size_t i = 0; i < COUNT; i++)
            r.total[i] += owed[COUNT * (size_t)world_rank + i];
        assert_total(&r, 12 * 60000.0 / (n == 1 ? world_size : 1));
        assert_ok(gw_forget(*state, "A"));
    }
    test_free(in);
    test_free(owed);
}

static void a_reduce_scatter_that_truly_overflows_is_infinite_only_there(void **state)
{
    static const char *const kinds[] = {"codec=topk, ratio=1", "codec=8bit", "codec=bf16"};
    const size_t count = COUNT * (size_t)world_size;
    uint16_t *in = test_calloc(count, sizeof *in);

    value_set(GW_F16, in, count - 7, 40000);
    for (size_t n = 0; world_size > 1 && n < LENGTH(kinds); n++) {
        run r = {.type = GW_F16};
        scatter(*state, &r, in, kinds[n]);
        for (size_t i = 0; i < COUNT; i++)
            assert_int_equal(isinf(at(&r, i)) != 0, world_rank == world_size - 1 && i == COUNT - 7);
        assert_ok(gw_forget(*state, "A"));
    }
    test_free(in);
}

static void assert_saturated(const run *r)
{
    double most = 0;

    for (size_t i = 0; i < COUNT; i++) {
        assert_true(isfinite(at(r, i)));
        most = fmax(most, at(r, i));
    }
    assert_true(most == 65504);
}

static void the_error_of_a_coding_saturates(void **state)
{
    static const char *const kinds[] = {"codec=bf16",
                                        "codec=bf16, op=mean",
                                        "codec=drive",
                                        "codec=drive, op=mean, algo=ring",
                                        "codec=drive, algo=tree, chunk=2KiB",
                                        "codec=randk, ratio=0.1, feedback=off"};
    const size_t count = COUNT * (size_t)world_size;
    uint16_t *in = test_calloc(count, sizeof *in);
    run r;

    for (size_t n = 0; n < LENGTH(kinds); n++) {
        spread_over_ranks(in, count, 65504);
        for (size_t i = 0; strstr(kinds[n], "mean") != NULL && i < count; i++)
            value_set(GW_F16, in, i, 65504);

        run_open(&r, *state, GW_F16, kinds[n], "nonfinite=skip");
        memcpy(r.values, in, COUNT * sizeof *in);
        step(&r);
        assert_int_equal(nonfinite_steps(&r), 0);
        assert_saturated(&r);
        assert_ok(gw_allreduce(*state, "B", in, r.values, COUNT, GW_F16, kinds[n]));
        assert_saturated(&r);
        assert_same_on_all_ranks(MPI_COMM_WORLD, r.values, sizeof r.values);
        scatter(*state, &r, in, kinds[n]);
        assert_saturated(&r);

        assert_ok(gw_sync_set_weight(r.m.sync, 2));
        steps_on(&r, 1, 40000);
        assert_int_equal(nonfinite_steps(&r), strstr(kinds[n], "mean") == NULL);
        assert_ok(gw_forget(*state, "A"));
        assert_ok(gw_forget(*state, "B"));
        assert_ok(model_close(&r.m));
    }
    test_free(in);
}

/* The ranks' largest values add up to more than f16 holds, but lie at different places. */
static void a_sum_is_reported_only_where_the_inputs_themselves_overflow(void **state)
{
    run r;

    run_open(&r, *state, GW_F16, "codec=topk, ratio=0.1", "nonfinite=skip");
    for (int i = 0; i < 12; i++) {
        spread_over_ranks((uint16_t *)r.values, COUNT, 40000);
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
        cmocka_unit_test(a_reduce_scatter_carries_it_too),
        cmocka_unit_test(a_reduce_scatter_that_truly_overflows_is_infinite_only_there),
        cmocka_unit_test(the_error_of_a_coding_saturates),
        cmocka_unit_test(a_sum_is_reported_only_where_the_inputs_themselves_overflow),
        cmocka_unit_test(a_true_overflow_that_is_delivered_is_infinite_and_not_carried),
        cmocka_unit_test(a_residual_beyond_the_range_is_delivered_over_several_steps),
        cmocka_unit_test(residuals_whose_sum_passes_f32_stall_nothing),
        cmocka_unit_test(a_velocity_that_outgrows_f32_with_the_loss_scale_saturates),
        cmocka_unit_test(weighted_halves_are_rounded_once),
    };
    return cmocka_run_group_tests(ranges, open_engine, close_engine);
}
