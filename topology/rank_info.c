#include "topology/rank_info.h"

#include "base/hash.h"
#include "topology/probe.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static uint64_t boot_id(const char *host)
{
    char id[64];
    FILE *file = fopen("/proc/sys/kernel/random/boot_id", "re");
    const bool known = file != NULL && fgets(id, sizeof id, file) != NULL;

    if (file != NULL)
        fclose(file);
    return gw_hash_text(0, known ? id : host);
}

/* Reads how many ranks the launcher has put on this host, and which of them this is. */
static void ask_launcher(gw_rank_info *info)
{
    static const char *const variables[][2] = {
        {"OMPI_COMM_WORLD_LOCAL_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"},
        {"MPI_LOCALNRANKS", "MPI_LOCALRANKID"},
    };

    for (size_t i = 0; i < GW_LENGTH(variables); i++) {
        const char *size_text = getenv(variables[i][0]);
        const char *rank_text = getenv(variables[i][1]);
        if (size_text == NULL || rank_text == NULL)
            continue;
        const long size = strtol(size_text, NULL, 10);
        const long rank = strtol(rank_text, NULL, 10);
        if (0 <= rank && rank < size && size <= INT32_MAX) {
            info->launched_here = (int32_t)size;
            info->launched_as = (int32_t)rank;
            return;
        }
    }
}

static gw_status read_mask(hwloc_topology_t loaded, gw_local_info *local)
{
    hwloc_const_cpuset_t allowed = hwloc_topology_get_allowed_cpuset(loaded);
    hwloc_bitmap_t mask = hwloc_bitmap_alloc();
    gw_rank_info *info = &local->info;

    if (mask == NULL)
        return gw_fail_memory("a CPU mask");
    if (hwloc_get_cpubind(loaded, mask, HWLOC_CPUBIND_THREAD) != 0)
        hwloc_bitmap_copy(mask, allowed);
    if (hwloc_bitmap_isincluded(allowed, mask))
        ask_launcher(info);
    info->span = gw_probe_span(loaded, mask);

    for (hwloc_obj_t core = hwloc_get_obj_by_depth(loaded, gw_probe_core_depth(loaded), 0);
         core != NULL; core = core->next_cousin) {
        for (int cpu = hwloc_bitmap_first(core->cpuset); cpu >= 0 && cpu < GW_MAX_CPUS;
             cpu = hwloc_bitmap_next(core->cpuset, cpu)) {
            if (hwloc_bitmap_isset(mask, (unsigned)cpu)) {
                gw_cpus_add(&info->cpus, cpu);
                local->core_of[cpu] = info->cores;
            }
        }
        info->cores += hwloc_bitmap_intersects(core->cpuset, mask);
    }
    hwloc_bitmap_free(mask);
    return GW_OK;
}

/* A process surveys its host once, since that takes far longer than the rest of an engine. */
static gw_status survey(gw_machine *machine, hwloc_topology_t *loaded)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static hwloc_topology_t kept;
    static gw_machine host;

    pthread_mutex_lock(&lock);
    const gw_status status = kept == NULL ? gw_probe_load("", &host, loaded) : GW_OK;
    if (kept == NULL && status == GW_OK)
        kept = *loaded;
    *loaded = kept;
    memcpy(machine, &host, sizeof host); /* with its padding, which is hashed */
    pthread_mutex_unlock(&lock);
    return status;
}

gw_status gw_local_info_read(const gw_options *options, gw_local_info *local)
{
    gw_rank_info *info = &local->info;
    hwloc_topology_t loaded;

    memset(local, 0, sizeof *local);
    gethostname(info->host, sizeof info->host - 1);
    info->boot = boot_id(info->host);
    info->threads = (int32_t)options->threads;
    info->link = options->link;

    GW_TRY(survey(&local->machine, &loaded));
    GW_TRY(read_mask(loaded, local));
    /* Threads must not be bound by the numbers of a made-up host. */
    if (local->machine.is_synthetic)
        info->cpus = (gw_cpus){0};
    if (options->topology[0] != '\0')
        GW_TRY(gw_machine_read(options->topology, &local->machine));
    info->machine = gw_hash(0, &local->machine, sizeof local->machine);
    return GW_OK;
}

static bool overlap(const gw_cpus *a, const gw_cpus *b)
{
    for (size_t word = 0; word < GW_LENGTH(a->words); word++)
        if ((a->words[word] & b->words[word]) != 0)
            return true;
    return false;
}

gw_share gw_core_share(const gw_rank_info *infos, int ranks, int rank)
{
    const gw_rank_info *mine = &infos[rank];
    gw_share share = {.parts = 1, .divisible = true};

    for (int other = 0; other < ranks; other++) {
        if (other == rank || infos[other].boot != mine->boot ||
            !overlap(&infos[other].cpus, &mine->cpus))
            continue;
        share.parts++;
        share.part += other < rank;
        share.divisible &= memcmp(&infos[other].cpus, &mine->cpus, sizeof mine->cpus) == 0;
    }

    /* An unbound rank also shares the host with ranks outside its communicator. */
    if (mine->launched_here > share.parts) {
        share.parts = mine->launched_here;
        share.part = mine->launched_as;
    }
    share.divisible &= share.parts <= mine->cores;
    return share;
}

gw_workers gw_local_workers(const gw_local_info *local, gw_share share)
{
    const gw_rank_info *info = &local->info;
    const gw_interval all = {0, info->cores};
    const gw_interval own = gw_span_part(all, share.part, share.parts);
    gw_workers workers = {.threads = info->threads};

    if (workers.threads == 0)
        workers.threads = GW_MAX(info->cores / share.parts, 1);

    /* Threads that must share cores anyway are best placed by the kernel. */
    const gw_interval cores = share.divisible && workers.threads <= own.count ? own : all;
    for (int cpu = 0; cpu < GW_MAX_CPUS; cpu++)
        if (gw_cpus_have(&info->cpus, cpu) &&
            gw_spans_meet(cores, (gw_interval){local->core_of[cpu], 1}))
            gw_cpus_add(&workers.cpus, cpu);
    return workers;
}
