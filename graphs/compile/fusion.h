/*
 * A program made over for a GPU, where a launch, a copy or a wait costs more than most kernels.
 *
 * Its kernels are grouped into phases. A phase is one job: a copy from the host of the messages
 * that it needs, one launch, and a copy to the host of those that it makes. A striped allreduce has
 * three: encode all stripes; sum and encode again; decode all.
 */
#ifndef GW_GRAPHS_COMPILE_FUSION_H
#define GW_GRAPHS_COMPILE_FUSION_H

#include "graphs/compile/binding.h"

/* Which of the GPU's memory the transfers with a peer can use. */
typedef enum gw_reach {
    GW_REACHES_NONE,
    GW_REACHES_PLANS, /* A receive takes any, but the peer reads only the plan's own. */
    GW_REACHES_ALL
} gw_reach;

/*
 * `reaches` is by peer. `fused` borrows the program's buffers, kernels and ports, and keeps the
 * places of its buffers' cells. Free it whatever this returns.
 */
gw_status gw_program_fuse(const gw_program *program, gw_aliases aliases, const gw_reach *reaches,
                          gw_program *fused);
void gw_fused_free(gw_program *fused);

#endif
