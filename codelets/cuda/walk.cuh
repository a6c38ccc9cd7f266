/* The kernel that performs a worklist. Each codec has its own, which also has the plain ops. */
#ifndef GW_CODELETS_CUDA_WALK_CUH
#define GW_CODELETS_CUDA_WALK_CUH

#include "codelets/codecs/witnesses.cuh"
#include "codelets/cuda/worklist.cuh"
#include "codelets/reduce/carry.cuh"
#include "codelets/reduce/copy.cuh"
#include "codelets/reduce/pass.cuh"

namespace gw
{

/* What was written before the count was raised is visible after this. */
GW_DEVICE unsigned acquire(const unsigned *count)
{
#ifdef __CUDA_ARCH__
    unsigned value;
    asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(value) : "l"(count) : "memory");
    return value;
#else
    return *count;
#endif
}

GW_DEVICE void await(const worklist &list, unsigned items)
{
    while (items > 0 && acquire(&list.count->done) < items)
        __nanosleep(200);
}

/* The last task that starts by the ticket. Each round of loads narrows the search 32-fold. */
GW_DEVICE const task *task_of(unsigned ticket, const task *tasks, int count)
{
    while (count > 1) {
        const int stride = (count + WARP - 1) / WARP, mine = lane() * stride;
        const bool is_before = mine < count && tasks[mine].first_ticket <= ticket;
        const int skipped = (__popc(__ballot_sync(ALL, is_before)) - 1) * stride;

        tasks += skipped;
        count = GW_MIN(stride, count - skipped);
    }
    return tasks;
}

/* A CTA's work. It is in shared memory, so that it takes no registers from the ops. */
struct assignment {
    item my;
    op current;
    const op *next, *end;

    /* By the first warp. Returns when the item may start. */
    GW_DEVICE void claim(const worklist &list)
    {
        unsigned ticket = blockIdx.x;

        if (list.count != nullptr && lane() == 0)
            ticket = atomicInc(&list.count->drawn, gridDim.x - 1);
        ticket = __shfl_sync(ALL, ticket, 0);

        const bool is_paged = ticket >= list.first_paged;
        await(list, is_paged ? list.first_paged : 0);
        const task *its = task_of(ticket, is_paged ? list.paged : list.near,
                                  is_paged ? list.paged_tasks : list.near_tasks);
        if (lane() != 0)
            return;
        const task t = *its;
        const op *chain = reinterpret_cast<const op *>(reinterpret_cast<const char *>(its) + t.gap);
        const op first = *chain;

        await(list, t.after);
        *this = {{t.of, t.span, ticket - t.first_ticket}, first, chain + 1, chain + t.ops};
    }

    /* By all threads. False at the end of the chain. */
    GW_DEVICE bool advance()
    {
        const bool is_last = next == end;

        __syncthreads();
        if (!is_last && threadIdx.x == 0)
            current = *next++;
        return !is_last;
    }
};

/* By one thread, after a barrier. */
GW_DEVICE void count_done(const worklist &list)
{
    __threadfence();
    if (atomicInc(&list.count->done, gridDim.x - 1) != gridDim.x - 1)
        return;
    __threadfence_system();
    for (int i = 0; i < list.pages; i++)
        static_cast<volatile int *>(list.busy)[i] = 0;
}

template <class Family>
__global__ void __launch_bounds__(Family::MOST_WARPS *WARP, Family::RESIDENT)
    walk(const __grid_constant__ worklist list)
{
    __shared__ assignment work;

    if (warp() == 0)
        work.claim(list);
    do {
        __syncthreads();
        Family::ops::visit(work.current, [&](const auto &perform) { perform(work.my); });
    } while (work.advance());
    if (list.count != nullptr && threadIdx.x == 0)
        count_done(list);
}

/* The ops of one kernel. So many of its CTAs must fit a multiprocessor, which limits registers. */
template <int most_warps, int resident, class... Own> struct family {
    static constexpr int MOST_WARPS = most_warps, RESIDENT = resident;
    using ops = one_of<copying, pass<float>, pass<double>, locating, probing, narrowing, witnessing,
                       keying, Own...>;

    template <class Op> static call call_of(const Op &object, int warps = most_warps)
    {
        if constexpr (sizeof...(Own) == 0)
            return {{}, ops::template wrap<op>(object)};
        else
            return {{walk<family>, warps}, ops::template wrap<op>(object)};
    }
};

using plain = family<WARPS, 6>;

} // namespace gw

#endif
