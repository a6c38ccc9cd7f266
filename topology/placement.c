/* Each rank's cores, GPU and NIC. */
#include "topology/topology.h"

#include <gradweave/graph.h>

/* The first domain that holds all of `span`, or -1. */
static int domain_of(const gw_domains *domains, gw_interval span)
{
    for (int i = 0; i < domains->count; i++) {
        const gw_interval domain = domains->at[i];
        if (domain.first <= span.first && span.first + span.count <= domain.first + domain.count)
            return i;
    }
    return -1;
}

/* Spreads the ranks evenly over the host's cores and GPUs, in order. */
static void spread(const gw_local_ranks *host)
{
    const gw_interval cores = {0, host->machine->cores};
    const gw_interval gpus = {0, host->machine->gpu_count};

    for (int i = 0; i < host->count; i++) {
        gw_place *place = gw_local_place(host, i);
        place->span = gw_span_part(cores, i, host->count);
        place->cores = (double)cores.count / host->count;
        place->gpu = gpus.count > 0 ? gw_span_part(gpus, i, host->count).first : -1;
    }
}

/* 2 for a device on the rank's own cores, 1 for one elsewhere in its package, else 0. */
static int nearness(const gw_machine *machine, gw_interval rank, gw_interval device)
{
    const int package = domain_of(&machine->packages, rank);

    if (gw_spans_meet(rank, device))
        return 2;
    return package >= 0 && gw_spans_meet(machine->packages.at[package], device);
}

/* Deals the GPUs that are not `taken` to ranks without one, if they are near enough. */
static int deal_gpus(const gw_local_ranks *host, int least_nearness, bool *taken)
{
    const gw_machine *machine = host->machine;
    int dealt = 0;

    for (int i = 0; i < host->count; i++) {
        gw_place *place = gw_local_place(host, i);
        for (int gpu = 0; gpu < machine->gpu_count && place->gpu < 0; gpu++) {
            if (!taken[gpu] &&
                nearness(machine, place->span, machine->gpus[gpu].near) >= least_nearness) {
                taken[gpu] = true;
                place->gpu = gpu;
                dealt++;
            }
        }
    }
    return dealt;
}

/* Gives the ranks their nearest GPUs, sharing one only if there are too few. */
static void choose_gpus(const gw_local_ranks *host)
{
    for (int i = 0; i < host->count; i++)
        gw_local_place(host, i)->gpu = -1;

    /* Near pairs go first, so that a rank with no GPU nearby does not take another's. */
    for (int waiting = host->count; waiting > 0 && host->machine->gpu_count > 0;) {
        bool taken[GW_MAX_GPUS] = {false};
        for (int least_nearness = 2; least_nearness >= 0; least_nearness--)
            waiting -= deal_gpus(host, least_nearness, taken);
    }
}

/* The fastest NIC; of those the closest to the GPU, then to the cores, then the least used. */
static int best_nic(const gw_machine *machine, const gw_place *place, const int *users)
{
    int64_t best_merit = INT64_MIN;
    int best = -1;

    for (int nic = 0; nic < machine->nic_count; nic++) {
        const int closeness = place->gpu >= 0 ? machine->gpus[place->gpu].nic_closeness[nic] : 0;
        const int near = nearness(machine, place->span, machine->nics[nic].near);
        const int64_t grade = ((int64_t)machine->nics[nic].megabits * 256 + closeness) * 3 + near;
        const int64_t merit = grade * GW_MAX_RANKS - users[nic];
        if (merit > best_merit) {
            best_merit = merit;
            best = nic;
        }
    }
    return best;
}

void gw_host_place(const gw_local_ranks *host, bool spreads)
{
    int users[GW_MAX_NICS] = {0};

    (spreads ? spread : choose_gpus)(host);
    for (int i = 0; i < host->count; i++) {
        gw_place *place = gw_local_place(host, i);
        place->package = domain_of(&host->machine->packages, place->span);
        place->numa_node = domain_of(&host->machine->numa_nodes, place->span);
        place->nic = best_nic(host->machine, place, users);
        if (place->nic >= 0)
            users[place->nic]++;
    }
}
