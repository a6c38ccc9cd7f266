/* Memory as the kernel counts it. A sanitizer keeps freed memory, so there only leaks count. */
#include "tests/support/process.h"

static void assert_growth_below(const char *what, double bytes, double limit)
{
    print_message("%s: %.0f KiB more, of %.0f allowed\n", what, bytes / 1024, limit / 1024);
    assert_true(SANITIZED || bytes <= limit);
}

static void one_bit_takes_little_more_than_its_residual(void **state)
{
    const tensor t = tensor_make(GW_F32, 25557032);
    rng r = rng_seeded(world_rank);

    tensor_draw(t, &r);
    const double before = status_bytes("VmRSS:");
    const double allocated_before = status_bytes("RssAnon:");
    for (int step = 0; step < 3; step++)
        assert_ok(reduce(*state, "large", t, t, "codec=1bit"));
    assert_growth_below("a large tensor", status_bytes("VmHWM:") - before, 1.25 * (double)t.bytes);
    assert_in_range(counter_of(*state, GW_ENGINE_PLAN_BYTES), t.bytes / 2, t.bytes + t.bytes / 4);

    assert_ok(gw_forget(*state, "large"));
    assert_growth_below("once forgotten", status_bytes("RssAnon:") - allocated_before,
                        0.1 * (double)t.bytes);
    free(t.data);
}

static void run_small_steps(gw_engine *engine, int steps)
{
    static float values[2][512];
    rng r = rng_seeded(world_rank);

    for (int step = 0; step < steps; step++) {
        values[0][step % 512] = (float)rng_normal(&r);
        assert_ok(gw_allreduce(engine, "small", values[0], values[1], 512, GW_F32,
                               "codec=1bit, block=256"));
    }
}

static void memory_is_flat_over_many_steps(void **state)
{
    run_small_steps(*state, 1000);
    const double before = status_bytes("RssAnon:");
    run_small_steps(*state, SANITIZED ? 1000 : 100000);
    /* One allocation lost in every step would be 3 MB. */
    assert_growth_below("many small steps", status_bytes("RssAnon:") - before, 512 << 10);
}

static void memory_is_flat_while_a_buffer_moves(void **state)
{
    static float values[1025];
    double before = 0;

    for (int step = 0; step < (SANITIZED ? 200 : 3000); step++) {
        float *data = values + step % 2;
        assert_ok(gw_allreduce(*state, "x", data, data, 1024, GW_F32, "chunk=64B"));
        if (step == 100)
            before = status_bytes("RssAnon:");
    }
    assert_growth_below("a moving buffer", status_bytes("RssAnon:") - before, 512 << 10);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        engine_test(one_bit_takes_little_more_than_its_residual),
        engine_test(memory_is_flat_over_many_steps),
        engine_test(memory_is_flat_while_a_buffer_moves),
    };
    return harness_main(argc, argv, tests);
}
