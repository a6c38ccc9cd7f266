/* The device transport on real GPUs, with the ways that the host has. */
#include "tests/transport/cuda/rig.h"

#include <stdio.h>

const bool HAS_ALL_WAYS = false;

int own_gpu(void)
{
    return world_rank % gw_cuda.count();
}

int main(int argc, char **argv)
{
    harness_start(argc, argv);
    if (gw_cuda.count() == 0) {
        puts("There is no GPU");
        return harness_finish(0);
    }
    /* Keeps StarPU and the GPU's thread up between the cases. */
    gw_engine *bystander = world_engine(NULL);
    const int failures = test_ways();
    assert_ok(gw_engine_destroy(bystander));
    return harness_finish(failures);
}
