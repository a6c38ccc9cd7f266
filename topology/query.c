/* Reading the model, and the routes that follow from it. */
#include "topology/topology.h"

static bool has_rank(const gw_topology *topology, int rank)
{
    return topology != NULL && rank >= 0 && rank < topology->ranks;
}

int gw_topology_ranks(const gw_topology *topology)
{
    return topology != NULL ? topology->ranks : -1;
}

int gw_topology_hosts(const gw_topology *topology)
{
    return topology != NULL ? topology->hosts : -1;
}

int gw_topology_host(const gw_topology *topology, int rank)
{
    return has_rank(topology, rank) ? topology->host_of[rank] : -1;
}

int gw_topology_ring(const gw_topology *topology, int place)
{
    return has_rank(topology, place) ? topology->ring[place] : -1;
}

int gw_topology_gpu(const gw_topology *topology, int rank)
{
    return has_rank(topology, rank) ? topology->places[rank].gpu : -1;
}

gw_interval gw_topology_linked_places(const gw_topology *topology, int rank)
{
    const int host = topology->host_of[rank];
    const gw_machine *machine = topology->host_info[host].machine;

    for (int gpu = 0; gpu < machine->gpu_count; gpu++)
        if (machine->links[topology->places[rank].gpu][gpu] > 0)
            return (gw_interval){topology->host_start[host], gw_host_size(topology, host)};
    return (gw_interval){0, 0};
}

/*
 * 0 unless `via` links to both ends. The best relay is in the destination's own group, which shows
 * in the neighbours that the two share, so that each sender leaves its group by its own link.
 * Among equals it is the one with the widest path.
 */
static uint64_t relay_merit(const gw_machine *machine, int from, int via, int to)
{
    const uint32_t width = GW_MIN(machine->links[from][via], machine->links[via][to]);
    uint64_t shared = 0;

    for (int gpu = 0; width > 0 && gpu < machine->gpu_count; gpu++)
        shared += machine->links[via][gpu] > 0 && machine->links[to][gpu] > 0;
    return shared << 32 | width;
}

int gw_topology_relay(const gw_topology *topology, int from, int to)
{
    if (!has_rank(topology, from) || !has_rank(topology, to) ||
        topology->host_of[from] != topology->host_of[to])
        return -1;

    const gw_machine *machine = topology->host_info[topology->host_of[from]].machine;
    const int source = topology->places[from].gpu;
    const int target = topology->places[to].gpu;
    if (source == target || machine->links[source][target] > 0)
        return -1;

    const gw_interval peers = gw_topology_linked_places(topology, from);
    uint64_t best = 0;
    int relay = -1;
    for (int place = peers.first; place < peers.first + peers.count; place++) {
        const int rank = topology->ring[place];
        const uint64_t merit = relay_merit(machine, source, topology->places[rank].gpu, target);
        if (merit > best) {
            best = merit;
            relay = rank;
        }
    }
    return relay;
}
