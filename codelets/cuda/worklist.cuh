/*
 * What one launch does: tasks, each a chain of ops on one piece, with a CTA for each item.
 *
 * The tasks come in stages. A CTA draws a ticket for its item, and waits until as many items are
 * done as the earlier stages have. So it waits only for CTAs that are running, in whatever order
 * the GPU starts them and however few fit.
 *
 * A short list travels in the kernel's parameters. A long one is written to pinned pages, and the
 * parameters hold only the task that copies it to the GPU. The pages have the counters too, and the
 * last CTA gives them back, so a launch needs no other CUDA call.
 */
#ifndef GW_CODELETS_CUDA_WORKLIST_CUH
#define GW_CODELETS_CUDA_WORKLIST_CUH

#include "codelets/cuda/op.cuh"

namespace gw
{

struct task {
    piece of;
    size_t span;
    unsigned first_ticket;
    unsigned after;    /* the first ticket of its stage */
    unsigned ops, gap; /* its chain, so many bytes after it */
};

/* Both wrap round to zero in a launch. Waiters poll the second, so it has its own cache line. */
struct counters {
    alignas(128) unsigned drawn;
    alignas(128) unsigned done;
};

constexpr int LONGEST_CHAIN = 32;

struct worklist {
    counters *count; /* null for a list of one stage, whose tickets are the CTAs' numbers */
    int *busy;       /* the flags of its pages */
    int pages;

    unsigned first_paged; /* ticket */
    int near_tasks, paged_tasks;
    const task *paged;
    task near[63]; /* and after them their ops */
};

} // namespace gw

#endif
