/*
 * Placing lanes on ranks. A seat is one lane of one replica. Neighbouring seats join into clusters,
 * each of which will lie within a host, for as long as the clusters can be packed into the hosts.
 */
#include "base/array.h"
#include "graphs/pipeline/pipeline.h"
#include "topology/topology.h"

#include <stdlib.h>
#include <string.h>

typedef struct bond {
    uint64_t bytes;
    int seat, next_seat;
} bond;

typedef struct packing {
    const gw_topology *topology;
    int *cluster_of; /* by seat; a cluster is named after its first seat */
    int *sizes;      /* by cluster */
    int *of_size;    /* how many clusters there are of each size */
    int *unpacked;   /* the same, during a packing */
} packing;

static int busiest_first(const void *a, const void *b)
{
    const bond *x = a;
    const bond *y = b;
    if (x->bytes != y->bytes)
        return x->bytes > y->bytes ? -1 : 1;
    return x->seat - y->seat;
}

/* Gives the first cluster of `size` that has none yet the ranks from `place` of the ring on. */
static void seat_cluster(const packing *p, int size, int place, int *ranks)
{
    int cluster = 0;

    while (p->sizes[cluster] != size || ranks[cluster] >= 0)
        cluster++;
    for (int seat = cluster; seat < p->topology->ranks; seat++)
        if (p->cluster_of[seat] == cluster)
            ranks[seat] = p->topology->ring[place++];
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
                    seat_cluster(p, size, place, ranks);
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

static void try_to_join(const packing *p, const bond *pair)
{
    const int kept = GW_MIN(p->cluster_of[pair->seat], p->cluster_of[pair->next_seat]);
    const int gone = GW_MAX(p->cluster_of[pair->seat], p->cluster_of[pair->next_seat]);
    if (kept == gone)
        return;

    count_join(p, kept, gone, 1);
    if (!pack(p, NULL)) {
        count_join(p, kept, gone, -1);
        return;
    }
    p->sizes[kept] += p->sizes[gone];
    p->sizes[gone] = 0;
    for (int seat = gone; seat < p->topology->ranks; seat++)
        if (p->cluster_of[seat] == gone)
            p->cluster_of[seat] = kept;
}

static void place(const packing *p, bond *bonds, int lanes, const uint64_t *traffic, int *ranks)
{
    const int seats = p->topology->ranks;

    for (int seat = 0; seat < seats; seat++) {
        const int lane = seat % lanes;
        bonds[seat] = (bond){traffic[lane], seat, seat - lane + (lane + 1) % lanes};
        p->cluster_of[seat] = seat;
        p->sizes[seat] = 1;
        ranks[seat] = -1;
    }
    p->of_size[1] = seats;
    qsort(bonds, (size_t)seats, sizeof *bonds, busiest_first);
    for (int i = 0; i < seats && bonds[i].bytes > 0; i++)
        try_to_join(p, &bonds[i]);
    pack(p, ranks);
}

gw_status gw_place_lanes(const gw_topology *topology, int lanes, const uint64_t *traffic,
                         int *ranks)
{
    const size_t room = (size_t)topology->ranks + 1;
    bond *bonds = gw_zeroed(room, sizeof *bonds);
    int *tables = gw_zeroed(4 * room, sizeof *tables);
    const bool allocated = bonds != NULL && tables != NULL;

    if (allocated)
        place(&(packing){topology, tables, tables + room, tables + 2 * room, tables + 3 * room},
              bonds, lanes, traffic, ranks);
    free(bonds);
    free(tables);
    return allocated ? GW_OK : gw_fail_memory("placing the stages");
}
