/*
 * A table's calls as a graph. One step is a round, in which every rank sends every shard a request
 * of bounded size and gets a reply:
 *
 *     split -> pack -> requests -> serve -> replies -> unpack
 *
 * A call takes as many rounds as the longest of its lists from a rank to a shard needs. The first
 * requests tell all ranks that number, and a rank need not wait for it to start the rounds that it
 * needs itself. So the graph and its memory are fixed, and any batch costs one round trip.
 *
 * A pull's replies are rows. A change's requests are kept until the last round, whose replies say
 * whether each shard is prepared; all ranks read the same ones, and so all commit or none. With a
 * capacity those replies also choose the rows to evict, which may take further rounds without keys.
 */
#ifndef GW_GRAPHS_TABLE_TABLE_H
#define GW_GRAPHS_TABLE_TABLE_H

#include "graphs/ir/graph.h"
#include "graphs/table/eviction.h"

#include <gradweave/topology.h>

#include <stdatomic.h>

enum {
    /* Serving has a request and a reply for each rank as its operands. */
    GW_TABLE_MOST_RANKS = GW_MAX_OPERANDS / 2 - 1,
    GW_TABLE_MOST_DIM = 1 << 20
};

typedef enum gw_table_op {
    GW_TABLE_OP_PULL,
    GW_TABLE_OP_PUSH,
    GW_TABLE_OP_INSERT,
    GW_TABLE_OP_ERASE,
    GW_TABLE_OP_LOAD_ROWS,
    GW_TABLE_OP_LOAD_COUNTS,
    GW_TABLE_OP_LOAD_TIMES,
    /* These move no keys. */
    GW_TABLE_OP_SIZE,
    GW_TABLE_OP_OPTIMIZER, /* fails unless the table is empty */
    GW_TABLE_OP_SAVE,
    GW_TABLE_OP_LOAD,
    GW_TABLE_OP_DESTROY
} gw_table_op;

/* The name of the public call that an op belongs to. */
const char *gw_table_op_name(gw_table_op op);

/* The most floats of state that the messages have room for. */
static inline size_t gw_table_most_state(size_t dim)
{
    return 4 * dim + 256;
}

/* The lists of messages that a round has on a rank, each with one for every rank. */
typedef enum gw_table_list {
    GW_REQUESTS_SENT,
    GW_REQUESTS_RECEIVED,
    GW_REPLIES_SENT,
    GW_REPLIES_RECEIVED
} gw_table_list;

/*
 * A GPU's copy of the tiles, from which some messages travel. The host still writes and reads
 * headers in the tiles, and the heap of the batch or the shard copies them across.
 */
typedef struct gw_table_mirror {
    /* The address of a tile's message: in the mirror, or else the tile's own. */
    void *(*locate)(const struct gw_table_mirror *mirror, gw_table_list list, int peer, void *tile);
} gw_table_mirror;

/* One rank's part in one call. */
typedef struct gw_table_args {
    gw_table_op op;
    gw_shard *shard;
    const uint64_t *keys;
    size_t count;
    const float *in;
    float *out;
    double term;     /* that the ranks must agree on: a push's rate, or an optimizer's state_dim */
    gw_batch *batch; /* whose kernels suit those arrays; NULL for the rank's own, on the host */
    gw_table_mirror *mirror; /* NULL until the batch or the shard is on a GPU */
    gw_error fault;          /* what is wrong with this rank's arguments */
} gw_table_args;

/* The keys that shards held when a call began. */
typedef struct gw_table_counts {
    uint64_t rows, candidates;
} gw_table_counts;

/* What one rank's kernels share. */
typedef struct gw_table_rank {
    int rank;
    size_t ranks;
    size_t chunk, capacity; /* the payload that a message aims at, and the size of its tile */

    gw_table_args args;
    uint64_t first_step;
    /* Never more than the call takes, and exactly that once so many have ended. */
    atomic_size_t rounds;

    gw_splits splits;
    gw_host_batch batch;
    atomic_size_t unpacked; /* rounds */
    size_t own_rounds;
    size_t key_rounds;    /* the most that any rank needs for its keys */
    size_t *senders;      /* ranks + 1 places among the keys of the change */
    gw_lookup *lookups;   /* by rank, of the round that is being served */
    gw_error shard_error; /* why this rank's shard refuses the call */
    gw_eviction eviction;
    gw_offer_cursor *offers; /* by rank */

    /* Once the last round has ended. */
    gw_error result;
    gw_table_counts total, before; /* of all shards, and of those of lower ranks */
} gw_table_rank;

/* Free `local` whatever this returns. */
gw_status gw_table_rank_make(gw_table_rank *local, int rank, int ranks, size_t dim,
                             const gw_options *options);
void gw_table_rank_free(gw_table_rank *local);

/* Lets two FIFOs of one rank, which may run at the same time, reuse each other's splits. */
void gw_table_rank_share_splits(gw_table_rank *local, gw_table_rank *owner);

/* Makes `args` the call whose first round is `step`. No step may be in flight. */
void gw_table_rank_begin(gw_table_rank *local, const gw_table_args *args, uint64_t step);

/*
 * `locals` has one for each rank whose nodes the graph stores, and must outlive the plan. `routes`
 * is NULL if all transfers are direct. Only a first round needs the kernel `split`; leaving it out
 * of the others lets them overlap.
 */
gw_status gw_build_table(gw_graph *graph, const gw_topology *routes, gw_table_rank *locals,
                         bool coded, gw_kernel *split);

/* The kernels, with their operands. Each list of messages is in rank order. */

int gw_table_split(gw_call *call, void *locals);  /* batch */
int gw_table_pack(gw_call *call, void *locals);   /* batch, requests, and sums if coded */
int gw_table_serve(gw_call *call, void *locals);  /* shard, requests, replies */
int gw_table_unpack(gw_call *call, void *locals); /* batch, replies */

#endif
