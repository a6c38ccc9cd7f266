/*
 * Places the replicas on the ranks. A slot is one pipeline rank of one replica. Neighbouring slots
 * join into clusters, each within a host, for as long as the clusters can be packed into the hosts.
 */
#include "base/array.h"
#include "graphs/pipeline/pipeline.h"
#include "topology/topology.h"

#include <stdlib.h>
#include <string.h>

typedef struct link {
    uint64_t bytes;
    int slot, next_slot;
} link;

typedef struct packing {
    const gw_topology *topology;
    int *cluster_of; /* by slot; a cluster is named after its first slot */
    int *sizes;      /* by cluster */
    int *of_size;    /* how many clusters there are of each size */
    int *unpacked;   /* the same, during a packing */
} packing;

static int busiest_first(const void *a, const void *b)
{
    const link *x = a;
    const link *y = b;
    if (x->bytes != y->bytes)
        return x->bytes > y->bytes ? -1 : 1;
    return x->slot - y->slot;
}

/* Gives the first cluster of `size` that has none yet the ranks from `place` of the ring on. */
static void assign_cluster(const packing *p, int size, int place, int *ranks)
{
    int cluster = 0;

    while (p->sizes[cluster] != size || ranks[cluster] >= 0)
        cluster++;
    for (int slot = cluster; slot < p->topology->ranks; slot++)
        if (p->cluster_of[slot] == cluster)
            ranks[slot] = p->topology->ring[place++];
}

/* Fills each host with the largest clusters that fit. False if that leaves a rank over. */
static bool pack(const packing *p, int *ranks)
{
    const gw_topology *t = p->topology;

    memcpy(p->unpacked, p->of_size, ((size_t)t->ranks + 1) * sizeof *p->unpacked);
    for (int host = 0; host < t->hosts; host++) {
        const int end = t->host_start[host + 1];
        int place = t->host_start[host];
        for (int size = end - place; size > 0; size--) {
            for (; p->unpacked[size] > 0 && place + size <= end; place += size) {
                p->unpacked[size]--;
                if (ranks != NULL)
                    assign_cluster(p, size, place, ranks);
            }
        }
        if (place < end)
            return false;
    }
    return true;
}

static void count_join(const packing *p, int a, int b, int times)
{
    p->of_size[p->sizes[a]] -= times;
    p->of_size[p->sizes[b]] -= times;
    p->of_size[p->sizes[a] + p->sizes[b]] += times;
}

static void try_to_join(const packing *p, const link *pair)
{
    const int kept = GW_MIN(p->cluster_of[pair->slot], p->cluster_of[pair->next_slot]);
    const int gone = GW_MAX(p->cluster_of[pair->slot], p->cluster_of[pair->next_slot]);
    if (kept == gone)
        return;

    count_join(p, kept, gone, 1);
    if (!pack(p, NULL)) {
        count_join(p, kept, gone, -1);
        return;
    }
    p->sizes[kept] += p->sizes[gone];
    p->sizes[gone] = 0;
    for (int slot = gone; slot < p->topology->ranks; slot++)
        if (p->cluster_of[slot] == gone)
            p->cluster_of[slot] = kept;
}

static void place(const packing *p, link *links, int lanes, const uint64_t *traffic, int *ranks)
{
    const int slots = p->topology->ranks;

    for (int slot = 0; slot < slots; slot++) {
        const int lane = slot % lanes;
        links[slot] = (link){traffic[lane], slot, slot - lane + (lane + 1) % lanes};
        p->cluster_of[slot] = slot;
        p->sizes[slot] = 1;
        ranks[slot] = -1;
    }
    p->of_size[1] = slots;
    qsort(links, (size_t)slots, sizeof *links, busiest_first);
    for (int i = 0; i < slots && links[i].bytes > 0; i++)
        try_to_join(p, &links[i]);
    pack(p, ranks);
}

gw_status gw_place_stages(const gw_topology *topology, int lanes, const uint64_t *traffic,
                          int *ranks)
{
    const size_t room = (size_t)topology->ranks + 1;
    link *links = gw_zeroed(room, sizeof *links);
    int *tables = gw_zeroed(4 * room, sizeof *tables);
    const bool allocated = links != NULL && tables != NULL;

    if (allocated)
        place(&(packing){topology, tables, tables + room, tables + 2 * room, tables + 3 * room},
              links, lanes, traffic, ranks);
    free(links);
    free(tables);
    return allocated ? GW_OK : gw_fail_memory("placing the stages");
}
