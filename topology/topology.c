/* Building the model, from what a job's ranks report or from options alone. */
#include "topology/topology.h"

#include "base/hash.h"
#include "base/map.h"
#include "topology/probe.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static const double ASSUMED_LINK_RATE = 10e9 / 8;

void gw_topology_destroy(gw_topology *topology)
{
    if (topology == NULL)
        return;
    free(topology->ring);
    free(topology->host_start);
    free(topology->host_of);
    free(topology->ring_index);
    free(topology->places);
    free(topology->host_info);
    free(topology->machines);
    free(topology);
}

/* Takes the arrays, and copies the machines. */
static gw_status allocate(gw_topology *t, const gw_job_info *job)
{
    const size_t ranks = (size_t)job->ranks;
    const size_t most_hosts = job->hosts > 0 ? (size_t)job->hosts : ranks;

    *t = (gw_topology){.ranks = job->ranks,
                       .hosts = job->hosts,
                       .kinds = job->kinds,
                       .ring = gw_zeroed(ranks, sizeof *t->ring),
                       .host_start = gw_zeroed(most_hosts + 1, sizeof *t->host_start),
                       .host_of = gw_zeroed(ranks, sizeof *t->host_of),
                       .ring_index = gw_zeroed(ranks, sizeof *t->ring_index),
                       .link_rate = INFINITY,
                       .cores = INFINITY,
                       .places = gw_zeroed(ranks, sizeof *t->places),
                       .host_info = gw_zeroed(most_hosts, sizeof *t->host_info),
                       .machines = gw_zeroed((size_t)job->kinds, sizeof *t->machines)};
    if (t->ring == NULL || t->host_start == NULL || t->host_of == NULL || t->ring_index == NULL ||
        t->places == NULL || t->host_info == NULL || t->machines == NULL)
        return gw_fail_memory("a topology");
    memcpy(t->machines, job->machines, (size_t)job->kinds * sizeof *t->machines);
    return GW_OK;
}

static gw_status group_by_name(gw_topology *t, const gw_rank_info *infos)
{
    gw_map hosts = {0}; /* their numbers, from 1, by the hash of their names */
    int rank = 0;

    for (uint32_t *host;
         rank < t->ranks && (host = gw_map_at(&hosts, gw_hash_text(0, infos[rank].host))) != NULL;
         rank++) {
        if (*host == 0) {
            memcpy(t->host_info[t->hosts].name, infos[rank].host, GW_HOST_NAME_SIZE);
            *host = (uint32_t)++t->hosts;
        }
        t->host_of[rank] = (int)*host - 1;
    }
    free(hosts.entries);
    return rank == t->ranks ? GW_OK : gw_fail_memory("a topology");
}

/* Fills the ring host by host, in rank order for now: a counting sort. */
static void list_by_host(gw_topology *t)
{
    for (int rank = 0; rank < t->ranks; rank++)
        t->host_start[t->host_of[rank]]++;
    for (int host = 0; host < t->hosts; host++)
        t->host_start[host + 1] += t->host_start[host];
    for (int rank = t->ranks - 1; rank >= 0; rank--)
        t->ring[--t->host_start[t->host_of[rank]]] = rank;
}

/* The smaller of a value and a limit, where 0 stands for "not given" in either. */
static double limited(double value, double limit)
{
    return value > 0 && limit > 0 ? fmin(value, limit) : fmax(value, limit);
}

static int by_boot(const void *first, const void *second, void *infos)
{
    const gw_rank_info *a = (const gw_rank_info *)infos + *(const int *)first;
    const gw_rank_info *b = (const gw_rank_info *)infos + *(const int *)second;
    return a->boot != b->boot ? (a->boot < b->boot ? -1 : 1) : (int)(a - b);
}

/* Only ranks of one boot can share cores, so each is compared with those alone. */
static gw_status place_by_masks(gw_topology *t, gw_rank_info *infos)
{
    GW_AUTOFREE int *ranks = gw_zeroed((size_t)t->ranks, sizeof *ranks);
    GW_AUTOFREE gw_rank_info *group = gw_zeroed((size_t)t->ranks, sizeof *group);
    if (ranks == NULL || group == NULL)
        return gw_fail_memory("a topology");

    memcpy(ranks, t->ring, (size_t)t->ranks * sizeof *ranks);
    qsort_r(ranks, (size_t)t->ranks, sizeof *ranks, by_boot, infos);
    for (int first = 0, size; first < t->ranks; first += size) {
        const uint64_t boot = infos[ranks[first]].boot;
        for (size = 0; first + size < t->ranks && infos[ranks[first + size]].boot == boot; size++)
            group[size] = infos[ranks[first + size]];
        for (int i = 0; i < size; i++) {
            const gw_rank_info *info = &group[i];
            const gw_share share = gw_core_share(group, size, i);
            const bool divides = share.divisible && info->cores >= info->span.count; /* no gaps */
            gw_place *place = &t->places[ranks[first + i]];

            place->span = divides ? gw_span_part(info->span, share.part, share.parts) : info->span;
            place->cores = (double)GW_MAX(info->cores, 1) / share.parts;
        }
    }
    return GW_OK;
}

static void finish_host(gw_topology *t, int index, const gw_job_info *job)
{
    /* A host's hardware is what its lowest rank reports. */
    const gw_machine *machine = &t->machines[job->kind_of[t->ring[t->host_start[index]]]];
    gw_host *host = &t->host_info[index];

    host->machine = machine;
    const gw_local_ranks local = gw_local_ranks_of(t, index);
    gw_host_place(&local, job->is_planned || machine->is_synthetic);
    gw_host_order(&local);
    for (int i = 0; i < local.count; i++) {
        const gw_rank_info *info = &job->infos[local.ranks[i]];
        gw_place *place = gw_local_place(&local, i);
        /* Jobs are often planned on a smaller machine than they run on. */
        if (job->is_planned && !machine->is_synthetic)
            place->cores = fmax(place->cores, 1);
        place->cores = limited(place->cores, info->threads);
        host->link_rate = limited(host->link_rate, info->link);
        t->cores = fmin(t->cores, place->cores);
        t->ring_index[local.ranks[i]] = t->host_start[index] + i;
    }

    const int nic = gw_local_place(&local, 0)->nic;
    const double nic_rate = nic >= 0 ? gw_nic_rate(&machine->nics[nic]) : 0;
    if (host->link_rate == 0)
        host->link_rate = nic_rate > 0 ? nic_rate : ASSUMED_LINK_RATE;
    t->link_rate = fmin(t->link_rate, host->link_rate);
}

static gw_status fill(gw_topology *t, const gw_job_info *job)
{
    GW_TRY(allocate(t, job));
    /* The option `hosts` groups consecutive ranks, wherever they really are. */
    for (int rank = 0; rank < t->ranks; rank++)
        t->host_of[rank] = (int)((int64_t)rank * job->hosts / t->ranks);
    if (job->hosts == 0)
        GW_TRY(group_by_name(t, job->infos));
    list_by_host(t);
    if (!job->is_planned)
        GW_TRY(place_by_masks(t, job->infos));
    for (int host = 0; host < t->hosts; host++)
        finish_host(t, host, job);
    return GW_OK;
}

gw_status gw_topology_assemble(const gw_job_info *job, gw_topology **topology)
{
    if (job->hosts > job->ranks)
        return gw_fail(GW_ERR_OPTION, "hosts=%d is more than the number of ranks, %d", job->hosts,
                       job->ranks);
    gw_topology *t = malloc(sizeof *t);
    const gw_status status = t != NULL ? fill(t, job) : gw_fail_memory("a topology");

    if (status == GW_OK)
        *topology = t;
    else
        gw_topology_destroy(t);
    return status;
}

gw_status gw_topology_plan(int ranks, const gw_options *options, gw_topology **topology)
{
    gw_machine machine;

    if (ranks < 1 || ranks > GW_MAX_RANKS)
        return gw_fail(GW_ERR_ARGUMENT, "a topology has 1 to %d ranks, not %d", GW_MAX_RANKS,
                       ranks);
    GW_TRY(gw_machine_read(options->topology, &machine));
    GW_AUTOFREE gw_rank_info *infos = gw_zeroed((size_t)ranks, sizeof *infos);
    GW_AUTOFREE int *kind_of = gw_zeroed((size_t)ranks, sizeof *kind_of);
    if (infos == NULL || kind_of == NULL)
        return gw_fail_memory("a topology");

    const gw_job_info job = {
        ranks, GW_MAX((int)options->hosts, 1), infos, 1, &machine, kind_of, .is_planned = true};
    for (int rank = 0; rank < ranks; rank++)
        infos[rank] = (gw_rank_info){.threads = (int32_t)options->threads, .link = options->link};
    return gw_topology_assemble(&job, topology);
}

gw_status gw_topology_create(int ranks, const char *options, gw_topology **topology)
{
    gw_options parsed = gw_options_default();

    if (topology == NULL)
        return gw_fail(GW_ERR_ARGUMENT, "the pointer for the new topology is NULL");
    *topology = NULL;
    GW_TRY(gw_options_parse(&parsed, options, GW_SCOPE_TOPOLOGY));
    return gw_topology_plan(ranks, &parsed, topology);
}
