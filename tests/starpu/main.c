/* gw_starpu_allreduce(), in programs that start StarPU and submit tasks of their own. */
#include "tests/starpu/program.h"

static void a_lower_thread_level_is_refused(void **state)
{
    (void)state;
    gw_engine *engine = start("lws", 1);
    const tensor t = tensor_make(GW_F32, 4);
    const gradient g = {"grad", t, vector_of(t)};

    assert_fails(gradient_submit(engine, g, NULL), GW_ERR_UNSUPPORTED, "MPI_THREAD_MULTIPLE");
    assert_engine_sums(engine, MPI_COMM_WORLD, 0);
    gradient_free(g);
    stop(engine);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest below_multiple[] = {cmocka_unit_test(a_lower_thread_level_is_refused)};

    harness_start(argc, argv);
    if (!has_thread_multiple())
        return harness_finish(cmocka_run_group_tests(below_multiple, NULL, NULL));
    int failures = test_data() + test_order() + test_failures();
#ifdef HAS_TILED_MODEL
    failures += test_tiled();
#endif
    return harness_finish(failures);
}
