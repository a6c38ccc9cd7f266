#include "cores.h"

#include <hwloc.h>

#define MAX_CPUS 4096

/* Marks each core that this process may run on, under the number of its first CPU. */
static void mark_cores(int mine[MAX_CPUS])
{
    hwloc_topology_t topology;
    if (hwloc_topology_init(&topology) != 0)
        return;

    hwloc_bitmap_t mask = hwloc_bitmap_alloc();
    if (mask != NULL && hwloc_topology_load(topology) == 0 &&
        hwloc_get_cpubind(topology, mask, HWLOC_CPUBIND_THREAD) == 0) {
        const int depth = hwloc_get_type_or_below_depth(topology, HWLOC_OBJ_CORE);
        for (hwloc_obj_t core = hwloc_get_obj_by_depth(topology, depth, 0); core != NULL;
             core = core->next_cousin)
            if (hwloc_bitmap_intersects(core->cpuset, mask))
                mine[hwloc_bitmap_first(core->complete_cpuset) % MAX_CPUS] = 1;
    }
    hwloc_bitmap_free(mask);
    hwloc_topology_destroy(topology);
}

int own_cores(MPI_Comm comm)
{
    int mine[MAX_CPUS] = {0};
    int users[MAX_CPUS];
    MPI_Comm host;

    mark_cores(mine);
    MPI_Comm_split_type(comm, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    MPI_Allreduce(mine, users, MAX_CPUS, MPI_INT, MPI_SUM, host);
    MPI_Comm_free(&host);

    int cores = 0;
    int sharers = 1;
    for (int cpu = 0; cpu < MAX_CPUS; cpu++) {
        cores += mine[cpu];
        if (mine[cpu] && users[cpu] > sharers)
            sharers = users[cpu];
    }
    return cores > sharers ? cores / sharers : 1;
}
