/* What the codecs promise, over many steps between real ranks. */
#include "tests/support/tensors.h"

static void zeros_stay_zeros(void **state)
{
    const tensor in = tensor_make(GW_F32, 2500);
    const tensor out = tensor_make(GW_F32, in.count);

    /* A residual would show in a later step. */
    for (size_t c = 0; c < LENGTH(LOSSY); c++) {
        for (int step = 0; step < 3; step++) {
            tensor_fill(out, 1);
            assert_ok(reduce(*state, LOSSY[c], in, out, LOSSY[c]));
            assert_all_equal(out, 0);
        }
    }
    free(in.data);
    free(out.data);
}

static void seven_ones_sum_exactly_at_one_bit(void **state)
{
    const tensor t = tensor_make(GW_F32, 7);

    tensor_fill(t, 1);
    assert_ok(reduce(*state, "ones", t, t, "codec=1bit"));
    assert_all_equal(t, world_size);
    free(t.data);
}

enum {
    STEPS = 1000,
    COUNT = 96
};

/* Every step's result, one after another. */
static tensor run_with_delays(gw_engine *engine, const char *options, uint32_t delay_seed)
{
    const tensor history = tensor_make(GW_F32, (size_t)STEPS * COUNT);
    rng values = rng_seeded(world_rank);
    rng delays = rng_seeded(delay_seed + world_rank);

    tensor_draw(history, &values);
    for (size_t step = 0; step < STEPS; step++) {
        float *data = (float *)history.data + step * COUNT;
        if (rng_below(&delays, 10) == 0)
            sleep_seconds(3e-4 * rng_uniform(&delays));
        assert_ok(gw_allreduce(engine, "delayed", data, data, COUNT, GW_F32, options));
    }
    assert_ok(gw_forget(engine, "delayed"));
    return history;
}

static void bits_do_not_depend_on_rank_or_timing(void **state)
{
    const char *options = "codec=4bit, block=16, chunk=64B";
    const tensor first = run_with_delays(*state, options, 100);
    const tensor again = run_with_delays(*state, options, 200);

    assert_same_on_all_ranks(MPI_COMM_WORLD, first.data, first.bytes);
    assert_memory_equal(first.data, again.data, first.bytes);
    free(first.data);
    free(again.data);
}

static double draw_equal(rng *r)
{
    (void)r;
    return 0.37;
}

static double draw_student(rng *r)
{
    double squares = 0;
    for (int i = 0; i < 3; i++)
        squares += pow(rng_normal(r), 2);
    return rng_normal(r) / sqrt(squares / 3);
}

/* All that went in and has not come out is in the residuals. */
static void check_residuals(gw_engine *engine, const char *options, tensor inputs, tensor sums)
{
    const size_t count = inputs.count / STEPS;
    const tensor out = tensor_make(GW_F32, count);
    const tensor owed = tensor_make(GW_F64, count);
    double input_squares = 0;
    double owed_squares = 0;

    for (size_t at = 0; at < inputs.count; at += count) {
        assert_ok(
            gw_allreduce(engine, "x", (float *)inputs.data + at, out.data, count, GW_F32, options));
        for (size_t i = 0; i < count; i++) {
            const double sum = tensor_get(sums, at + i);
            tensor_set(owed, i, tensor_get(owed, i) + sum - tensor_get(out, i));
            input_squares += sum * sum / STEPS;
        }
    }
    for (size_t i = 0; i < count; i++)
        owed_squares += pow(tensor_get(owed, i), 2);
    if (!(owed_squares < 100 * input_squares))
        fail_msg("%s: the residual is %g times the input", options,
                 sqrt(owed_squares / input_squares));
    assert_ok(gw_forget(engine, "x"));
    free(out.data);
    free(owed.data);
}

static void residuals_stay_bounded(void **state)
{
    static double (*const draws[])(rng *) = {draw_equal, rng_uniform, draw_student};
    static const char *const codecs[] = {"codec=1bit", "codec=2bit",  "codec=4bit",
                                         "codec=8bit", "codec=16bit", "codec=32bit"};
    const tensor inputs = tensor_make(GW_F32, (size_t)STEPS * 1024);
    const tensor sums = tensor_make(GW_F32, inputs.count);
    rng r = rng_seeded(world_rank);

    for (size_t d = 0; d < LENGTH(draws); d++) {
        for (size_t i = 0; i < inputs.count; i++)
            tensor_set(inputs, i, draws[d](&r));
        MPI_Allreduce(inputs.data, sums.data, (int)sums.count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
        for (size_t c = 0; c < LENGTH(codecs); c++)
            check_residuals(*state, codecs[c], inputs, sums);
    }
    free(inputs.data);
    free(sums.data);
}

static void check_nonfinite(gw_engine *engine, gw_dtype type, const char *options)
{
    static const double poisons[] = {NAN, INFINITY, -INFINITY};
    const tensor t = tensor_make(type, 1024 * (size_t)world_size);
    rng r = rng_seeded(world_rank);

    for (size_t p = 0; p < LENGTH(poisons); p++) {
        /* One in every block, so in the sender's own stripe and in the others. */
        tensor_draw(t, &r);
        for (size_t i = p; is_last_rank() && i < t.count; i += 1024)
            tensor_set(t, i, poisons[p]);
        assert_ok(reduce(engine, "x", t, t, options));
        for (size_t i = p; i < t.count; i += 1024)
            assert_false(isfinite(tensor_get(t, i)));
        assert_same_on_all_ranks(MPI_COMM_WORLD, t.data, t.bytes);

        tensor_draw(t, &r);
        assert_ok(reduce(engine, "x", t, t, options));
        for (size_t i = 0; i < t.count; i++)
            assert_true(fabs(tensor_get(t, i)) < 100);
    }
    assert_ok(gw_forget(engine, "x"));
    free(t.data);
}

static void nonfinite_values_show_everywhere_and_do_not_linger(void **state)
{
    check_nonfinite(*state, GW_F32, NULL);
    check_nonfinite(*state, GW_F32, "codec=32bit");
    for (size_t c = 0; c < LENGTH(LOSSY); c++) {
        check_nonfinite(*state, GW_F32, LOSSY[c]);
        check_nonfinite(*state, GW_F64, LOSSY[c]);
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        engine_test(zeros_stay_zeros),
        engine_test(seven_ones_sum_exactly_at_one_bit),
        engine_test(bits_do_not_depend_on_rank_or_timing),
        engine_test(residuals_stay_bounded),
        engine_test(nonfinite_values_show_everywhere_and_do_not_linger),
    };
    return harness_main(argc, argv, tests);
}
