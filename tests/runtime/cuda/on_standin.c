/* The cases on the stand-in, and those that only it allows. */
#include "tests/runtime/cuda/gpu.h"
#include "tests/runtime/cuda/standin/standin.h"

bool links_are_direct;
const char *direct_transport;

/* Gives the job what its `gpu_transport` needs. Otherwise all ranks share a GPU. */
static void follow_options(const char *options)
{
    const char *const key = "gpu_transport=";
    const char *found = options != NULL ? strstr(options, key) : NULL;
    const char *way = found != NULL ? found + strlen(key) : "auto";

    links_are_direct = strcmp(way, "staging") != 0;
    direct_transport = links_are_direct ? way : "auto";
    mpi_is_aware = strcmp(way, "mpi") == 0;
    standin_choose_gpus(strcmp(way, "nccl") == 0 ? world_rank : 0);
}

void hold(cudaStream_t held, double seconds)
{
    standin_hold(held, seconds);
}

int main(int argc, char **argv)
{
    harness_start(argc, argv);
    follow_options(getenv("GRADWEAVE_OPTIONS"));
    gpu_start();

    int failures = test_discipline();
    failures += test_memory();
    failures += test_streams() + test_collectives() + test_plans() + test_syncs() + test_traces();
    failures += test_tables() + test_table_messages() + test_table_faults();
    failures += test_stalls();
    return harness_finish(failures + test_faults());
}
