/*
 * The hierarchical exchange: each host sums a tile exactly at one of its ranks, and those ranks
 * make a striped exchange. A tile crosses each host's link once each way, and is coded only there.
 */
#include "graphs/algorithms/algorithm.h"

static gw_circle host_from(const gw_topology *topology, int host, int origin)
{
    const int size = topology->host_start[host + 1] - topology->host_start[host];
    return (gw_circle){topology->ring + topology->host_start[host], size, origin % size};
}

void gw_hierarchical_trees(const gw_topology *topology, int root, gw_trees trees)
{
    const int hosts = topology->hosts;
    const int home = topology->host_of[root];
    const gw_circle own = host_from(topology, home, 0);
    /* On every host, the rank in the root's place speaks for the others. */
    const int place = gw_circle_from(own.ranks, own.size, root).origin;
    gw_hop *inside = trees.up;
    gw_hop *between = trees.up + topology->ranks - hosts;

    for (int distance = 0; distance < hosts; distance++) {
        const gw_circle host = host_from(topology, (home + distance) % hosts, place);
        const int speaker = gw_circle_at(host, 0);
        for (int i = 1; i < host.size; i++)
            *inside++ = (gw_hop){.from = gw_circle_at(host, i), .to = speaker, .exact = true};
        if (distance > 0)
            *between++ = (gw_hop){.from = speaker, .to = root};
    }
    gw_trees_mirror(trees, topology->ranks);
}
