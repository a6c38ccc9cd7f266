/* gw_allreduce() when every rank calls it rightly. */
#include "tests/support/tensors.h"

#include <fenv.h>
#include <stdio.h>
#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

static void check_exact(gw_engine *engine, gw_dtype type, size_t count, bool mean)
{
    const char *options = mean ? "op=mean" : NULL;
    const double factor = pattern_sum(world_size) / (mean ? world_size : 1);
    const tensor in = tensor_make(type, count);
    const tensor out = tensor_make(type, count);

    fill_pattern(in, world_rank, 0);
    assert_ok(reduce(engine, "x", in, out, options));
    assert_pattern(out, factor, 0);
    assert_pattern(in, world_rank + 1, 0);

    fill_pattern(in, world_rank, 1);
    assert_ok(reduce(engine, "x", in, in, options));
    assert_pattern(in, factor, 1);
    assert_pattern(out, factor, 0);

    assert_ok(gw_forget(engine, "x"));
    free(in.data);
    free(out.data);
}

static void sums_and_means_are_exact_at_awkward_counts(void **state)
{
    static const size_t counts[] = {0, 1, 2, 7, 1023, 1024, 1025, 5121, 400003};

    for (size_t i = 0; i < LENGTH(counts); i++) {
        check_exact(*state, GW_F32, counts[i], i % 2 == 0);
        check_exact(*state, GW_F64, counts[i], i % 2 == 1);
    }
}

static void an_empty_tensor_needs_no_buffers(void **state)
{
    assert_ok(gw_allreduce(*state, "empty", NULL, NULL, 0, GW_F32, "codec=1bit"));
    assert_ok(gw_allreduce(*state, "empty", NULL, NULL, 0, GW_F32, "codec=1bit"));
}

/* Each rank moves, and goes in and out of place, on its own. */
static void residuals_follow_the_name_wherever_the_buffers_are(void **state)
{
    const char *options = "codec=1bit, block=64, chunk=1KiB";
    const tensor fixed = tensor_make(GW_F32, 3001);
    const tensor spare = tensor_make(GW_F32, 2 * fixed.count + 16);
    rng r = rng_seeded(world_rank);

    for (int step = 0; step < 24; step++) {
        tensor in = fixed;
        tensor out = fixed;
        in.data = (float *)spare.data + rng_below(&r, 8);
        out.data = rng_below(&r, 2) ? in.data : (float *)in.data + in.count + rng_below(&r, 8);

        tensor_draw(fixed, &r);
        memcpy(in.data, fixed.data, in.bytes);
        assert_ok(reduce(*state, "moving", in, out, options));
        assert_ok(reduce(*state, "fixed", fixed, fixed, options));
        assert_memory_equal(out.data, fixed.data, out.bytes);
    }
    free(fixed.data);
    free(spare.data);
}

static void forgetting_drops_the_residuals_and_frees_the_name(void **state)
{
    const uint64_t held = counter_of(*state, GW_ENGINE_PLAN_BYTES);
    const tensor in = tensor_make(GW_F32, 2000);
    const tensor first = tensor_make(GW_F32, in.count);
    const tensor later = tensor_make(GW_F32, in.count);
    rng r = rng_seeded(world_rank);

    tensor_draw(in, &r);
    assert_ok(reduce(*state, "w", in, first, "codec=1bit"));
    assert_ok(reduce(*state, "w", in, later, "codec=1bit"));
    if (world_size > 1) {
        assert_memory_not_equal(first.data, later.data, in.bytes);
        assert_true(counter_of(*state, GW_ENGINE_PLAN_BYTES) > held);
    }

    assert_ok(gw_forget(*state, "w"));
    assert_ok(gw_forget(*state, "w"));
    assert_int_equal(counter_of(*state, GW_ENGINE_PLAN_BYTES), held);
    assert_ok(reduce(*state, "w", in, later, "codec=1bit"));
    assert_memory_equal(first.data, later.data, in.bytes);
    free(in.data);
    free(first.data);
    free(later.data);
}

static void many_names_keep_their_own_plans(void **state)
{
    for (int round = 0; round < 3; round++) {
        for (int i = 0; i < 20; i++) {
            const int id = (7 * i + round) % 20;
            const tensor t = tensor_make(GW_F32, 10 + 300 * (size_t)id);
            char name[16];

            snprintf(name, sizeof name, "layer %d", id);
            fill_pattern(t, world_rank, round);
            assert_ok(reduce(*state, name, t, t, NULL));
            assert_pattern(t, pattern_sum(world_size), round);
            if (i % 3 == 0)
                assert_ok(gw_forget(*state, name));
            free(t.data);
        }
    }
}

static void options_may_be_spelled_differently(void **state)
{
    static const char *const spellings[] = {"op=mean", "OP = Mean; codec=none",
                                            "timeout=1000s\nop=mean"};
    const tensor t = tensor_make(GW_F32, 9);

    for (int step = 0; step < 3; step++) {
        fill_pattern(t, world_rank, step);
        assert_ok(reduce(*state, "spelled", t, t, spellings[(step + world_rank) % 3]));
        assert_pattern(t, pattern_sum(world_size) / world_size, step);
    }
    free(t.data);
}

static void counters_give_the_payload_after_coding(void **state)
{
    (void)state;
    const uint64_t messages = 2 * ((uint64_t)world_size - 1);
    const size_t blocks = 128; /* in a stripe, which is one chunk */
    const uint64_t exact = blocks * 1024 * sizeof(float);
    const uint64_t coded = blocks * (1024 / 8 + 2 * sizeof(float));
    const tensor t = tensor_make(GW_F32, blocks * 1024 * world_size);
    gw_engine *engine = world_engine(NULL);

    assert_ok(reduce(engine, "exact", t, t, "algo=striped, chunk=512KiB"));
    assert_int_equal(counter_of(engine, GW_ENGINE_BYTES_SENT), messages * exact);
    assert_ok(reduce(engine, "coded", t, t, "algo=striped, chunk=512KiB, codec=1bit"));
    assert_int_equal(counter_of(engine, GW_ENGINE_STEPS), 2);
    assert_int_equal(counter_of(engine, GW_ENGINE_MESSAGES_SENT), 2 * messages);
    assert_int_equal(counter_of(engine, GW_ENGINE_BYTES_SENT), messages * (exact + coded));
    assert_int_equal(counter_of(engine, GW_ENGINE_BYTES_RECEIVED), messages * (exact + coded));
    assert_ok(gw_engine_destroy(engine));
    free(t.data);
}

static void make_arithmetic_unusual(void)
{
    feclearexcept(FE_ALL_EXCEPT);
    fesetround(FE_UPWARD);
    feenableexcept(FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW);
#if defined(__x86_64__)
    _mm_setcsr(_mm_getcsr() | 0x8040); /* flush-to-zero and denormals-are-zero */
#endif
}

static void the_callers_rounding_flushing_and_traps_change_nothing(void **state)
{
    static const char *const options[] = {"op=mean", "codec=4bit, block=8"};
    const tensor in = tensor_make(GW_F32, 64);
    const tensor usual = tensor_make(GW_F32, in.count);
    const tensor unusual = tensor_make(GW_F32, in.count);
    rng r = rng_seeded(world_rank);

    tensor_draw(in, &r);
    tensor_set(in, 0, 1e-42);
    tensor_set(in, 8, 3e38);
    tensor_set(in, 16, world_rank % 2 == 0 ? INFINITY : -INFINITY);
    for (size_t i = 0; i < LENGTH(options); i++) {
        assert_ok(reduce(*state, options[i], in, usual, options[i]));
        assert_ok(gw_forget(*state, options[i]));

        make_arithmetic_unusual();
        const int traps = fegetexcept();
        const gw_status status = reduce(*state, options[i], in, unusual, options[i]);
        assert_int_equal(fegetround(), FE_UPWARD);
        assert_int_equal(fegetexcept(), traps);
        fesetenv(FE_DFL_ENV);

        assert_ok(status);
        assert_memory_equal(usual.data, unusual.data, in.bytes);
    }
    free(in.data);
    free(usual.data);
    free(unusual.data);
}

/* Its stores bypass the cache, and those need alignment. */
static void a_large_one_shot_result_is_whole_at_any_address(void **state)
{
    const size_t count = (2 << 20) + 37;
    float *in = malloc(count * sizeof *in);
    float *out = calloc(count + 4, sizeof *out);

    for (size_t i = 0; i < count; i++)
        in[i] = (float)(i % 1000 * (size_t)world_size);
    for (size_t shift = 0; shift < 4; shift += 3) {
        size_t wrong = 0;
        assert_ok(
            gw_allreduce(*state, "x", in, out + shift, count, GW_F32, "algo=oneshot op=mean"));
        for (size_t i = 0; i < count; i++)
            wrong += out[shift + i] != in[i];
        assert_true(wrong == 0 && out[shift + count] == 0);
    }
    free(in);
    free(out);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        engine_test(sums_and_means_are_exact_at_awkward_counts),
        engine_test(an_empty_tensor_needs_no_buffers),
        engine_test(residuals_follow_the_name_wherever_the_buffers_are),
        engine_test(forgetting_drops_the_residuals_and_frees_the_name),
        engine_test(many_names_keep_their_own_plans),
        engine_test(options_may_be_spelled_differently),
        cmocka_unit_test(counters_give_the_payload_after_coding),
        engine_test(the_callers_rounding_flushing_and_traps_change_nothing),
        engine_test(a_large_one_shot_result_is_whole_at_any_address),
    };
    return harness_main(argc, argv, tests);
}
