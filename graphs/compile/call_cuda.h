/* Running a program's kernels on a GPU. Needs no CUDA in the build: the launchers are given. */
#ifndef GW_GRAPHS_COMPILE_CALL_CUDA_H
#define GW_GRAPHS_COMPILE_CALL_CUDA_H

#include "codelets/cuda/launchers.h"
#include "graphs/compile/program.h"

typedef struct gw_launch_target {
    const gw_launchers *launchers;
    gw_cuda_queue queue;
    int error; /* of the first launcher to fail */
} gw_launch_target;

/* Queues any kernel at a gw_launch_target. Returns the result that is known by now. */
int gw_call_launch(gw_call *call, void *target);

/* Fails if the rank has a kernel that cannot run on a GPU. Gives the workspace that they need. */
gw_status gw_program_check_gpu(const gw_program *program, const gw_launchers *launchers,
                               size_t *workspace);

/* Fails if the rank has a kernel that can run only on a GPU. */
gw_status gw_program_check_host(const gw_program *program);

#endif
