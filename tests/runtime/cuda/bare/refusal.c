/* A build without CUDA, in a process that has a GPU's memory. */
#include "tests/support/tensors.h"

#include <dlfcn.h>

static void a_device_pointer_is_refused_on_all_ranks(void **state)
{
    float on_host[16] = {0};
    gw_sync *sync = NULL;

    /* The driver comes after the library has first looked for it. */
    assert_engine_sums(*state, MPI_COMM_WORLD, 0);
    void *driver = dlopen(DRIVER, RTLD_NOW);
    assert_non_null(driver);
    float *on_gpu = dlsym(driver, "gpu_memory");
    float *values = is_last_rank() ? on_gpu : on_host;

    assert_fails(gw_allreduce(*state, "a", values, values, 16, GW_F32, NULL), GW_ERR_UNSUPPORTED,
                 "GPU 3, but this Gradweave was built without CUDA");
    assert_ok(gw_sync_create(*state, NULL, &sync));
    assert_fails(gw_sync_add(sync, "a", on_gpu, 16, GW_F32, NULL, NULL), GW_ERR_UNSUPPORTED,
                 "without CUDA");
    assert_ok(gw_sync_destroy(sync));
    assert_engine_sums(*state, MPI_COMM_WORLD, 1);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {engine_test(a_device_pointer_is_refused_on_all_ranks)};
    return harness_main(argc, argv, tests);
}
