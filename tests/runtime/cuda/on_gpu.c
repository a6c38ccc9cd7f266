/* The cases on a real GPU, against the shared library. */
#include "tests/runtime/cuda/gpu.h"

#include <stdio.h>

static void nap(void *microseconds)
{
    sleep_seconds(1e-6 * (double)(uintptr_t)microseconds);
}

void hold(cudaStream_t held, double seconds)
{
    assert_cuda(cudaLaunchHostFunc(held, nap, (void *)(uintptr_t)(1e6 * seconds)));
}

int main(int argc, char **argv)
{
    int gpus = 0;

    harness_start(argc, argv);
    if (cudaGetDeviceCount(&gpus) != cudaSuccess || gpus == 0) {
        gw_engine *engine = world_engine(NULL);
        assert_engine_sums(engine, MPI_COMM_WORLD, 0);
        assert_ok(gw_engine_destroy(engine));
        puts("There is no GPU; the library works on the host");
        return harness_finish(0);
    }
    gpu_start();
    return harness_finish(test_streams() + test_collectives() + test_plans() + test_syncs() +
                          test_tables());
}
