/* The cases on the stand-in, and those that only it allows. */
#include "tests/runtime/cuda/gpu.h"
#include "tests/runtime/cuda/standin/standin.h"

void hold(cudaStream_t held, double seconds)
{
    standin_hold(held, seconds);
}

int main(int argc, char **argv)
{
    harness_start(argc, argv);
    mpi_is_aware = getenv("CUDA_AWARE_MPI") != NULL;
    gpu_start();

    int failures = test_discipline();
    failures += test_memory();
    failures += test_streams() + test_collectives() + test_plans() + test_syncs() + test_traces();
    failures += test_tables() + test_table_messages() + test_table_faults();
    failures += test_stalls();
    return harness_finish(failures + test_faults());
}
