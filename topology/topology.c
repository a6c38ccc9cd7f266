/* Building the model, from a job's job or from options alone. */
#include "topology/topology.h"

#include "base/array.h"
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

/* With room for `most_hosts`, and a copy of the machines. */
static gw_status allocate(int ranks, int most_hosts, const gw_machine *machines, int kinds,
                          gw_topology **topology)
{
    if (most_hosts > ranks)
        return gw_fail(GW_ERR_OPTION, "hosts=%d is more than the number of ranks, %d", most_hosts,
                       ranks);
    gw_topology *t = malloc(sizeof *t);
    if (t == NULL)
        return gw_fail_memory("a topology");

    *t = (gw_topology){.ranks = ranks,
                       .kinds = kinds,
                       .ring = gw_zeroed((size_t)ranks, sizeof *t->ring),
                       .host_start = gw_zeroed((size_t)most_hosts + 1, sizeof *t->host_start),
                       .host_of = gw_zeroed((size_t)ranks, sizeof *t->host_of),
                       .ring_index = gw_zeroed((size_t)ranks, sizeof *t->ring_index),
                       .link_rate = INFINITY,
                       .cores = INFINITY,
                       .places = gw_zeroed((size_t)ranks, sizeof *t->places),
                       .host_info = gw_zeroed((size_t)most_hosts, sizeof *t->host_info),
                       .machines = gw_zeroed((size_t)kinds, sizeof *t->machines)};
    if (t->ring == NULL || t->host_start == NULL || t->host_of == NULL || t->ring_index == NULL ||
        t->places == NULL || t->host_info == NULL || t->machines == NULL) {
        gw_topology_destroy(t);
        return gw_fail_memory("a topology");
    }
    memcpy(t->machines, machines, (size_t)kinds * sizeof *machines);
    *topology = t;
    return GW_OK;
}

static void group_consecutively(gw_topology *t, int hosts)
{
    t->hosts = hosts;
    for (int rank = 0; rank < t->ranks; rank++)
        t->host_of[rank] = (int)((int64_t)rank * hosts / t->ranks);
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

static double rate_through(const gw_machine *machine, int nic)
{
    const double rate = nic >= 0 ? gw_nic_rate(&machine->nics[nic]) : 0;
    return rate > 0 ? rate : ASSUMED_LINK_RATE;
}

/* Derives the rest from the ranks' cores and GPUs. `link` is the option, or 0. */
static void finish_host(gw_topology *t, int host, double link)
{
    const gw_local_ranks local = gw_local_ranks_of(t, host);
    const gw_machine *machine = local.machine;

    for (int i = 0; i < local.count; i++) {
        gw_place *place = gw_local_place(&local, i);
        place->package = gw_domain_of(&machine->packages, place->span);
        place->numa_node = gw_domain_of(&machine->numa_nodes, place->span);
        t->cores = fmin(t->cores, place->cores);
    }
    gw_host_choose_nics(&local);
    gw_host_order(&local);
    for (int i = 0; i < local.count; i++)
        t->ring_index[local.ranks[i]] = t->host_start[host] + i;

    t->host_info[host].link_rate =
        link > 0 ? link : rate_through(machine, gw_local_place(&local, 0)->nic);
    t->link_rate = fmin(t->link_rate, t->host_info[host].link_rate);
}

/* The smaller of a value and a limit, where 0 stands for "not given" in either. */
static double limited(double value, double limit)
{
    return value > 0 && limit > 0 ? fmin(value, limit) : fmax(value, limit);
}

static int by_boot(const void *first, const void *second)
{
    const gw_rank_info *a = *(const gw_rank_info *const *)first;
    const gw_rank_info *b = *(const gw_rank_info *const *)second;
    return a->boot != b->boot ? (a->boot < b->boot ? -1 : 1) : (int)(a - b);
}

/* Only ranks of one boot can share cores, so each is compared with those alone. */
static gw_status place_by_masks(gw_topology *t, const gw_rank_info *infos)
{
    const gw_rank_info **order = gw_zeroed((size_t)t->ranks, sizeof(const gw_rank_info *));
    gw_rank_info *group = gw_zeroed((size_t)t->ranks, sizeof *group);
    const bool ok = order != NULL && group != NULL;

    for (int rank = 0; ok && rank < t->ranks; rank++)
        order[rank] = &infos[rank];
    if (ok)
        qsort((void *)order, (size_t)t->ranks, sizeof(const gw_rank_info *), by_boot);
    for (int first = 0, size = 0; ok && first < t->ranks; first += size) {
        for (size = 0; first + size < t->ranks && order[first + size]->boot == order[first]->boot;
             size++)
            group[size] = *order[first + size];
        for (int i = 0; i < size; i++) {
            const gw_rank_info *info = &group[i];
            const gw_share share = gw_core_share(group, size, i);
            const bool has_gaps = info->cores < info->span.count;
            gw_place *place = &t->places[order[first + i] - infos];

            place->span = share.divisible && !has_gaps
                              ? gw_span_part(info->span, share.part, share.parts)
                              : info->span;
            place->cores = (double)GW_MAX(info->cores, 1) / share.parts;
        }
    }
    free((void *)order);
    free(group);
    return ok ? GW_OK : gw_fail_memory("a topology");
}

static void assemble_host(gw_topology *t, int host, const gw_job_info *job)
{
    /* A host's hardware is what its lowest rank reports. */
    t->host_info[host].machine = &t->machines[job->kind_of[t->ring[t->host_start[host]]]];
    const gw_local_ranks local = gw_local_ranks_of(t, host);
    double link = 0;

    if (local.machine->is_synthetic)
        gw_host_spread(&local);
    else
        gw_host_choose_gpus(&local);
    for (int i = 0; i < local.count; i++) {
        const gw_rank_info *info = &job->infos[local.ranks[i]];
        gw_place *place = gw_local_place(&local, i);
        place->cores = limited(place->cores, info->threads);
        link = limited(link, info->link);
    }
    finish_host(t, host, link);
}

gw_status gw_topology_assemble(const gw_job_info *job, gw_topology **topology)
{
    gw_topology *t = NULL;
    gw_status status = allocate(job->ranks, job->hosts > 0 ? job->hosts : job->ranks, job->machines,
                                job->kinds, &t);
    if (status != GW_OK)
        return status;

    if (job->hosts > 0)
        group_consecutively(t, job->hosts);
    else
        status = group_by_name(t, job->infos);
    if (status == GW_OK)
        status = place_by_masks(t, job->infos);
    if (status != GW_OK) {
        gw_topology_destroy(t);
        return status;
    }
    list_by_host(t);
    for (int host = 0; host < t->hosts; host++)
        assemble_host(t, host, job);
    *topology = t;
    return GW_OK;
}

static void plan_host(gw_topology *t, int host, const gw_options *options)
{
    t->host_info[host].machine = t->machines;
    const gw_local_ranks local = gw_local_ranks_of(t, host);

    gw_host_spread(&local);
    for (int i = 0; i < local.count; i++) {
        gw_place *place = gw_local_place(&local, i);
        /* Jobs are often planned on a smaller machine than they run on. */
        if (options->topology[0] == '\0')
            place->cores = fmax(place->cores, 1);
        place->cores = limited(place->cores, (double)options->threads);
    }
    finish_host(t, host, options->link);
}

gw_status gw_topology_plan(int ranks, const gw_options *options, gw_topology **topology)
{
    const int hosts = GW_MAX((int)options->hosts, 1);
    gw_topology *t = NULL;
    gw_machine machine;

    if (ranks < 1 || ranks > GW_MAX_RANKS)
        return gw_fail(GW_ERR_ARGUMENT, "a topology has 1 to %d ranks, not %d", GW_MAX_RANKS,
                       ranks);
    gw_status status = gw_machine_read(options->topology, &machine);
    if (status == GW_OK)
        status = allocate(ranks, hosts, &machine, 1, &t);
    if (status != GW_OK)
        return status;

    group_consecutively(t, hosts);
    list_by_host(t);
    for (int host = 0; host < hosts; host++)
        plan_host(t, host, options);
    *topology = t;
    return GW_OK;
}

gw_status gw_topology_create(int ranks, const char *options, gw_topology **topology)
{
    gw_options parsed = gw_options_default();

    if (topology == NULL)
        return gw_fail(GW_ERR_ARGUMENT, "the pointer for the new topology is NULL");
    *topology = NULL;
    const gw_status status = gw_options_parse(&parsed, options, GW_SCOPE_TOPOLOGY);
    return status == GW_OK ? gw_topology_plan(ranks, &parsed, topology) : status;
}
