/* Every codec under MPI: the same bits everywhere, the audit, and failures on one rank. */
#include "codelets/codecs/codec.h"
#include "tests/codelets/codecs/registered.h"
#include "tests/support/harness.h"
#include "tests/support/simulation.h"

#include <gradweave/audit.h>
#include <gradweave/collectives.h>

#include <unistd.h>

enum {
    COUNT = 1100
};

/* The interpreter's run is the rerun, in another order; and every rank is held to its bits. */
static void check_steps(gw_engine *engine, gw_dtype type, const char *options, int steps)
{
    simulation s = simulation_open((simulation_setup){world_size, COUNT, type, options});
    const size_t size = value_size(type);
    char *pool = values_new(type, 8 * (size_t)COUNT);
    void *out = values_new(type, COUNT);
    rng r = rng_seeded(1);
    rng delays = rng_seeded((uint32_t)getpid());

    draw_normal(type, pool, 8 * (size_t)COUNT, &r);
    for (int step = 0; step < steps; step++) {
        for (int rank = 0; rank < world_size; rank++)
            memcpy(s.in[rank], pool + rng_below(&r, 7 * (size_t)COUNT) * size, s.bytes);
        if (rng_below(&delays, 32) == 0)
            sleep_seconds(200e-6 * rng_uniform(&delays));
        assert_ok(gw_allreduce(engine, "t", s.in[world_rank], out, COUNT, type, options));
        simulation_step(&s);
        if (memcmp(out, s.out[0], s.bytes) != 0)
            fail_msg("step %d differs with \"%s\"", step, options);
    }
    assert_ok(gw_forget(engine, "t"));
    free(pool);
    free(out);
    simulation_close(&s);
}

static void every_rank_has_the_same_bits_at_every_step(void **state)
{
    const char *name;

    for (int c = 0; (name = lossy_codec(c)) != NULL; c++) {
        gw_text plain = text_of("codec=%s algo=striped chunk=1MiB ", name);
        gw_text laden =
            text_of("codec=%s algo=ring chunk=512B warmup=2 momentum=0.9 audit=on ", name);
        gw_text_add(&plain, "%s", if_blocked(plain.chars, "block=256"));
        gw_text_add(&laden, "%s", if_blocked(laden.chars, "block=64"));
        check_steps(*state, GW_F32, plain.chars, 1000);
        check_steps(*state, GW_F16, laden.chars, 5);
    }
    check_steps(*state, GW_BF16, "algo=ring chunk=512B op=mean", 5);
}

/* Each codec here is exact on whole numbers so small. */
static void a_reduce_scatter_takes_every_scheme(void **state)
{
    static const char *const codecs[] = {"none", "fp16", "topk ratio=1", "randk ratio=1"};
    const size_t counts[] = {5, 0, 2};
    const size_t first = world_rank == 0 ? 0 : 5;
    uint16_t in[7];
    uint16_t out[5];

    for (size_t i = 0; i < 7; i++)
        value_set(GW_BF16, in, i, 3 * (double)i * (world_rank + 1));
    for (size_t k = 0; k < 2 * LENGTH(codecs); k++) {
        const gw_text text =
            text_of("op=mean codec=%s algo=%s", codecs[k / 2], k % 2 ? "ring" : "auto");
        memset(out, 0xff, sizeof out);
        assert_ok(gw_reduce_scatter(*state, text.chars, in, out, counts[world_rank], counts,
                                    GW_BF16, text.chars));
        for (size_t i = 0; i < counts[world_rank]; i++)
            assert_true(value_at(GW_BF16, out, i) == 6 * (double)(first + i));
    }
}

static void assert_near(double value, double expected)
{
    if (!(fabs(value - expected) <= 1e-6))
        fail_msg("%g is not %g", value, expected);
}

static void the_audit_measures_error_and_residual(void **state)
{
    /* Each rank sends the 4s and keeps the 3s. */
    const float in[] = {3, 4, -4, 3};
    float out[4];
    gw_audit audit;

    assert_ok(
        gw_allreduce(*state, "a", in, out, 4, GW_F32, "codec=topk ratio=0.5 audit=on op=mean"));
    assert_ok(gw_audit_get(*state, "a", &audit));
    assert_near(audit.error, 0.6);
    assert_near(audit.residual, sqrt(3 * 2.0 / 4));
    assert_near(audit.input, sqrt(3 * 50.0 / 9 / 4));

    assert_ok(
        gw_allreduce(*state, "b", in, out, 4, GW_F32, "codec=topk ratio=0.5 audit=1 feedback=0"));
    assert_ok(gw_audit_get(*state, "b", &audit));
    assert_near(audit.error, 0.6);
    assert_near(audit.residual, 0);

    assert_ok(gw_allreduce(*state, "c", in, out, 4, GW_F32, "codec=topk"));
    assert_fails(gw_audit_get(*state, "c", &audit), GW_ERR_STATE, "audit=on");
    assert_fails(gw_audit_get(*state, "d", &audit), GW_ERR_ARGUMENT, "no plan");
    assert_fails(gw_audit_get(*state, "a", world_rank == 1 ? NULL : &audit), GW_ERR_ARGUMENT,
                 "NULL");
}

static void the_audit_tells_the_tensors_of_a_bucket_apart(void **state)
{
    /* One bit is exact on two levels, and loses 1 - 2 / pi of the energy of normal values. */
    static const char *const names[] = {"levels", "empty", "normal", "more levels"};
    static const size_t counts[] = {700, 0, 9000, 3};
    static float values[4][9000];
    rng r = rng_seeded((uint32_t)world_rank);
    gw_sync *sync;
    gw_audit audit;

    assert_ok(gw_sync_create(*state, "codec=1bit block=256 chunk=2KiB audit=on", &sync));
    for (size_t t = 0; t < 4; t++) {
        for (size_t i = 0; i < counts[t]; i++)
            values[t][i] = t == 2 ? (float)rng_normal(&r) : i % 2 ? -1.0F : 1.0F;
        assert_ok(gw_sync_add(sync, names[t], values[t], counts[t], GW_F32, NULL, &(int){0}));
    }
    assert_ok(gw_sync_commit(sync));
    for (int t = 0; t < 4; t++)
        assert_ok(gw_sync_ready(sync, t));
    assert_ok(gw_sync_wait(sync));
    for (size_t t = 0; t < 4; t++) {
        assert_ok(gw_sync_audit_get(sync, names[t], &audit));
        assert_true(t == 2 ? fabs(audit.error - sqrt(1 - 2 / M_PI)) < 0.03 : audit.error == 0);
        /* Two ranks code their ones, and the third the total. */
        if (t == 0 || t == 3)
            assert_near(audit.input, sqrt(1 + 1 + 9));
    }
    assert_fails(gw_sync_audit_get(sync, "other", &audit), GW_ERR_ARGUMENT, "no such tensor");
    assert_ok(gw_sync_destroy(sync));
}

static gw_status reduce_with(gw_engine *engine, const char *codec)
{
    static float values[COUNT];
    return gw_allreduce(engine, codec, values, values, COUNT, GW_F32,
                        text_of("codec=%s", codec).chars);
}

static int refuse_on_rank_1(const gw_block *block, const void *code, float *values)
{
    return world_rank == 1 ? 7 : clipped.decode(block, code, values);
}

static size_t more_on_rank_1(const gw_block *block)
{
    return clipped.bytes(block) + (world_rank == 1 ? 4 : 0);
}

static void one_ranks_codec_fails_all_ranks(void **state)
{
    gw_codec_definition d = clipped;

    d.name = "lonely";
    if (world_rank != 2)
        assert_ok(gw_codec_register(&d));
    assert_fails(reduce_with(*state, d.name), GW_ERR_OPTION, "codec=lonely is not valid");

    /* From here on, the ranks number their codecs differently. */
    d.name = "agreed";
    assert_ok(gw_codec_register(&d));
    assert_ok(reduce_with(*state, d.name));

    d.name = "versioned";
    d.version = world_rank == 1;
    assert_ok(gw_codec_register(&d));
    assert_fails(reduce_with(*state, d.name), GW_ERR_MISMATCH, "version");

    d = clipped;
    d.name = "longer";
    d.bytes = more_on_rank_1;
    assert_ok(gw_codec_register(&d));
    assert_fails(reduce_with(*state, d.name), GW_ERR_MISMATCH, "");

    d = clipped;
    d.name = "refusing";
    d.flags = 0;
    d.decode = refuse_on_rank_1;
    assert_ok(gw_codec_register(&d));
    assert_fails(reduce_with(*state, d.name), GW_ERR_KERNEL, "returned 7 on rank 1");
    assert_ok(gw_forget(*state, d.name));
    assert_ok(reduce_with(*state, "agreed"));
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        engine_test(every_rank_has_the_same_bits_at_every_step),
        engine_test(a_reduce_scatter_takes_every_scheme),
        engine_test(the_audit_measures_error_and_residual),
        engine_test(the_audit_tells_the_tensors_of_a_bucket_apart),
        engine_test(one_ranks_codec_fails_all_ranks),
    };
    return register_codecs(NULL) != 0 ? 1 : harness_main(argc, argv, tests);
}
