/* An engine on UCX beside one on MPI. */
#include "tests/support/harness.h"

enum {
    COUNT = 300007
};

static void both_give_the_same_bits(void **state)
{
    (void)state;
    static const char *const options[] = {"codec=none, algo=ring", "codec=bf16", "codec=1bit",
                                          "codec=drive, bits=2", "codec=topk"};
    static float in[COUNT], out[2][COUNT];
    gw_engine *engines[] = {world_engine("transport=mpi"), joined_engine("transport=ucx")};
    rng random = rng_seeded((uint32_t)world_rank);

    /* The later steps have residuals. */
    for (size_t step = 0; step < 3 * LENGTH(options); step++) {
        const char *its = options[step % LENGTH(options)];
        for (size_t i = 0; i < COUNT; i++)
            in[i] = (float)rng_below(&random, 2001) / 1000 - 1;
        for (int e = 0; e < 2; e++)
            assert_ok(gw_allreduce(engines[e], its, in, out[e], COUNT, GW_F32, its));
        assert_memory_equal(out[0], out[1], sizeof out[0]);
        assert_memory_not_equal(out[0], in, sizeof in);
    }
    for (int e = 0; e < 2; e++)
        assert_ok(gw_engine_destroy(engines[e]));
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(both_give_the_same_bits)};
    return harness_main(argc, argv, tests);
}
