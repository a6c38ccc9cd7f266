/*
 * Places the replicas on the job's ranks. A slot is one rank of one replica. Neighbouring slots
 * join into clusters, each within a host, for as long as the clusters can be packed into the hosts.
 */
#include "base/array.h"
#include "graphs/pipeline/pipeline.h"
#include "topology/topology.h"

#include <stdlib.h>

typedef struct link {
    uint64_t bytes;
    int slot, next_slot;
} link;

typedef struct slot {
    int cluster; /* the first slot of its cluster, which holds the other two fields */
    int size;    /* of the cluster */
    int place;   /* in the topology's ring, where the cluster starts */
} slot;

/* The clusters of one size. */
typedef struct size_class {
    int count;
    int unpacked, taken; /* while packing: those still without a host, and those of this host */
    int next;            /* while placing: the slot from which to look for one */
} size_class;

typedef struct packing {
    const gw_topology *topology;
    int *alike;  /* by host: how many hosts in a row, from it on, have its number of ranks */
    int largest; /* size that a cluster can have */
    slot *slots;
    size_class *classes;
} packing;

static int busiest_first(const void *a, const void *b)
{
    const link *x = a;
    const link *y = b;
    if (x->bytes != y->bytes)
        return x->bytes > y->bytes ? -1 : 1;
    return x->slot - y->slot;
}

/* Fills each host with the largest clusters that fit. False if that leaves a rank over. */
static bool pack(const packing *p, bool sets_places)
{
    size_class *classes = p->classes;

    for (int size = 1; size <= p->largest; size++)
        classes[size].unpacked = classes[size].count;
    /* A trial fills all hosts that would get the same sizes at once, so it costs little. */
    for (int host = 0, hosts; host < p->topology->hosts; host += hosts) {
        int room = gw_host_size(p->topology, host);
        int place = p->topology->host_start[host];

        hosts = sets_places ? 1 : p->alike[host];
        for (int size = p->largest; size > 0; size--) {
            const int taken = classes[size].taken = GW_MIN(classes[size].unpacked, room / size);
            room -= taken * size;
            hosts = taken > 0 ? GW_MIN(hosts, classes[size].unpacked / taken) : hosts;
        }
        if (room > 0)
            return false;
        for (int size = p->largest; size > 0; size--) {
            classes[size].unpacked -= hosts * classes[size].taken;
            for (; sets_places && classes[size].taken-- > 0; place += size) {
                while (p->slots[classes[size].next].size != size)
                    classes[size].next++;
                p->slots[classes[size].next++].place = place;
            }
        }
    }
    return true;
}

static void count_join(const packing *p, int size, int other_size, int times)
{
    p->classes[size].count -= times;
    p->classes[other_size].count -= times;
    p->classes[size + other_size].count += times;
}

static void try_to_join(const packing *p, const link *pair)
{
    const int first = GW_MIN(p->slots[pair->slot].cluster, p->slots[pair->next_slot].cluster);
    slot *kept = &p->slots[first];
    slot *gone = &p->slots[GW_MAX(p->slots[pair->slot].cluster, p->slots[pair->next_slot].cluster)];
    if (kept == gone || kept->size + gone->size > p->largest)
        return;

    count_join(p, kept->size, gone->size, 1);
    if (!pack(p, false)) {
        count_join(p, kept->size, gone->size, -1);
        return;
    }
    /* Only the cluster of a replica's first slot can wrap around, and that one is always kept. */
    for (kept->size += gone->size; gone->size > 0;)
        gone[--gone->size].cluster = first;
}

gw_status gw_place_stages(const gw_topology *topology, const uint64_t *traffic, gw_layout *layout)
{
    const int per_replica = layout->schedule.ranks;
    GW_AUTOFREE link *links = gw_zeroed((size_t)topology->ranks, sizeof *links);
    GW_AUTOFREE slot *slots = gw_zeroed((size_t)topology->ranks, sizeof *slots);
    GW_AUTOFREE size_class *classes = gw_zeroed((size_t)per_replica + 1, sizeof *classes);
    GW_AUTOFREE int *alike = gw_zeroed((size_t)topology->hosts, sizeof *alike);
    packing p = {topology, alike, 1, slots, classes};
    if (links == NULL || slots == NULL || classes == NULL || alike == NULL)
        return gw_fail_memory("placing the stages");

    for (int host = topology->hosts, next_size = 0; host-- > 0;) {
        alike[host] = gw_host_size(topology, host) == next_size ? alike[host + 1] + 1 : 1;
        next_size = gw_host_size(topology, host);
        p.largest = GW_MAX(p.largest, GW_MIN(next_size, per_replica));
    }
    for (int i = 0; i < topology->ranks; i++) {
        const int along = i % per_replica;
        links[i] = (link){traffic[along], i, i - along + (along + 1) % per_replica};
        slots[i] = (slot){.cluster = i, .size = 1};
    }
    classes[1].count = topology->ranks;
    qsort(links, (size_t)topology->ranks, sizeof *links, busiest_first);
    for (int i = 0; i < topology->ranks && links[i].bytes > 0; i++)
        try_to_join(&p, &links[i]);
    pack(&p, true);
    for (int i = 0; i < topology->ranks; i++)
        layout->ranks[i] = topology->ring[slots[slots[i].cluster].place++];
    return GW_OK;
}
