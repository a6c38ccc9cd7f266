#include "topology/site.h"

#include "base/array.h"
#include "base/error.h"
#include "base/hash.h"

#include <hwloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static uint64_t machine_id(void)
{
    char id[256] = "";
    FILE *file = fopen("/proc/sys/kernel/random/boot_id", "re");

    if (file == NULL || fgets(id, sizeof id, file) == NULL)
        gethostname(id, sizeof id - 1);
    if (file != NULL)
        fclose(file);
    return gw_hash_text(0, id);
}

static int launched_here(void)
{
    static const char *const variables[] = {"OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS"};

    for (size_t i = 0; i < GW_LENGTH(variables); i++) {
        const char *value = getenv(variables[i]);
        if (value != NULL)
            return (int)strtol(value, NULL, 10);
    }
    return 0;
}

static void describe(hwloc_topology_t topology, hwloc_bitmap_t mask, gw_site *site)
{
    hwloc_const_cpuset_t all = hwloc_topology_get_topology_cpuset(topology);
    const int depth = hwloc_get_type_or_below_depth(topology, HWLOC_OBJ_CORE);

    if (hwloc_get_cpubind(topology, mask, HWLOC_CPUBIND_THREAD) != 0)
        hwloc_bitmap_copy(mask, all);
    for (int cpu = hwloc_bitmap_first(mask); cpu >= 0 && cpu < 64 * GW_CPU_WORDS;
         cpu = hwloc_bitmap_next(mask, cpu))
        site->cpus[cpu / 64] |= (uint64_t)1 << cpu % 64;
    for (hwloc_obj_t core = hwloc_get_obj_by_depth(topology, depth, 0); core != NULL;
         core = core->next_cousin)
        site->cores += hwloc_bitmap_intersects(core->cpuset, mask);
    if (hwloc_bitmap_isincluded(all, mask))
        site->launched_here = launched_here();
}

gw_status gw_site_detect(gw_site *site)
{
    hwloc_topology_t topology;

    *site = (gw_site){.machine = machine_id()};
    if (hwloc_topology_init(&topology) != 0)
        return gw_fail(GW_ERR_SYSTEM, "hwloc cannot start");

    hwloc_bitmap_t mask = hwloc_bitmap_alloc();
    const bool loaded = mask != NULL && hwloc_topology_load(topology) == 0;
    if (loaded)
        describe(topology, mask, site);
    hwloc_bitmap_free(mask);
    hwloc_topology_destroy(topology);
    return loaded ? GW_OK : gw_fail(GW_ERR_SYSTEM, "hwloc cannot read this machine's topology");
}

static bool share_cpus(const gw_site *a, const gw_site *b)
{
    uint64_t common = 0;
    for (int word = 0; word < GW_CPU_WORDS; word++)
        common |= a->cpus[word] & b->cpus[word];
    return a->machine == b->machine && common != 0;
}

int gw_site_share(const gw_site *sites, int ranks, int rank)
{
    int sharers = 0;
    for (int other = 0; other < ranks; other++)
        sharers += other == rank || share_cpus(&sites[rank], &sites[other]);

    /* An unbound rank also shares the host with ranks outside its communicator. */
    sharers = GW_MAX(sharers, sites[rank].launched_here);
    return GW_MAX(sites[rank].cores / GW_MAX(sharers, 1), 1);
}
