/*
 * The hierarchical exchange: each host sums a tile exactly at one of its ranks, and those ranks
 * make a striped exchange. A tile crosses each host's link once each way, and is coded only there.
 */
#include "graphs/algorithms/algorithm.h"

/* The rank k places after a host's leader, which stands there where the root does in its own. */
static int member(const gw_tree *tree, int host, int k)
{
    const gw_topology *t = tree->topology;
    const int place = t->ring_index[tree->root] - t->host_start[t->host_of[tree->root]];
    return t->ring[t->host_start[host] + (place + k) % gw_host_size(t, host)];
}

/* Host by host from the root's, the edges inside hosts come first, and then those between them. */
gw_edge gw_hierarchical_edge(const gw_tree *tree, int rank)
{
    const gw_topology *t = tree->topology;
    const int host = t->host_of[rank];
    const int home = t->host_of[tree->root];
    const int leader = member(tree, host, 0);
    const int hosts_before = gw_wrap(host - home, t->hosts);
    const int ranks_before = gw_wrap(t->host_start[host] - t->host_start[home], t->ranks);
    const int k = gw_wrap(t->ring_index[rank] - t->ring_index[leader], gw_host_size(t, host));

    if (rank == leader)
        return (gw_edge){tree->root, gw_tree_mirror(tree, t->ranks - t->hosts + hosts_before - 1)};
    return (gw_edge){leader, gw_tree_mirror(tree, ranks_before - hosts_before + k - 1), true};
}

int gw_hierarchical_child(const gw_tree *tree, int rank, int k)
{
    const gw_topology *t = tree->topology;
    const int host = t->host_of[rank];
    const int hosts_on = k + 2 - gw_host_size(t, host);

    if (hosts_on <= 0)
        return rank == member(tree, host, 0) ? member(tree, host, k + 1) : -1;
    return rank == tree->root && hosts_on < t->hosts ? member(tree, (host + hosts_on) % t->hosts, 0)
                                                     : -1;
}
