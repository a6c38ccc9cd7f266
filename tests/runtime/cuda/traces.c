/* A GPU's work in a trace. */
#include "tests/runtime/cuda/gpu.h"
#include "tests/runtime/trace/reader.h"

/* The host queues the first kernels before the GPU can start them. */
static void kernels_and_copies_have_the_times_of_the_gpu(void **state)
{
    (void)state;
    const twin values = twin_make(GW_F32, 5000, true);
    gw_engine *engine = traced_engine("");
    rng r = rng_seeded(1);

    twin_draw(values, &r);
    twin_push(values);
    assert_ok(twin_reduce(engine, "grad", values, values, "codec=4bit"));
    hold(stream, A_WHILE);
    assert_ok(twin_reduce(engine, "grad", values, values, "codec=4bit"));
    const trace t = trace_of(engine);
    int64_t launched = INT64_MAX;
    int64_t started = INT64_MAX;

    for (const slice *s = t.slices; s < t.end; s++) {
        assert_false(s->unfinished);
        if (slice_is(s, 0, "launch", NULL, 1) && s->start < launched)
            launched = s->start;
        if (slice_is(s, 0, "kernel", NULL, 1) && s->start < started)
            started = s->start;
    }
    if (world_rank == 0) {
        const size_t launches = trace_count(t, 0, "launch", NULL, 1);
        assert_true(launches > 0 && launched < started);
        assert_int_equal(trace_count(t, 0, "kernel", NULL, 1), launches);
        assert_true(links_are_direct || trace_count(t, 0, "copy", NULL, 1) >= 2);
    }
    trace_free(t);
    twin_free(values);
}

int test_traces(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(kernels_and_copies_have_the_times_of_the_gpu),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
