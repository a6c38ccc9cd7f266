#include "runtime/starpu/placement.h"

#include "runtime/starpu/session.h"

#include <sched.h>

enum {
    SETS = (GW_MAX_CPUS + CPU_SETSIZE - 1) / CPU_SETSIZE
};

gw_status gw_session_join_placed(const gw_workers *workers)
{
    cpu_set_t inherited[SETS] = {0};
    cpu_set_t own[SETS] = {0};
    const size_t size = sizeof own;

    sched_getaffinity(0, size, inherited);
    for (int cpu = 0; cpu < GW_MAX_CPUS; cpu++)
        if (gw_cpus_have(&workers->cpus, cpu) && CPU_ISSET_S(cpu, size, inherited))
            CPU_SET_S(cpu, size, own);

    /* New threads inherit their creator's mask. If it cannot be narrowed, they just roam. */
    const bool narrowed =
        !CPU_EQUAL_S(size, own, inherited) && sched_setaffinity(0, size, own) == 0;
    const gw_status status = gw_session_join(workers->threads);
    if (narrowed)
        sched_setaffinity(0, size, inherited);
    return status;
}
