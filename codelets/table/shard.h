/*
 * One rank's part of a table.
 *
 * A change has two phases. Preparing it does all that can fail, on copies: it sums, runs the
 * optimizer, checks the results and reserves the memory. Committing only stores them, once every
 * rank is known to be prepared. One change is under way at a time, and lookups may run beside it.
 * With a capacity, the ranks choose its victims between the two phases, and committing evicts them.
 */
#ifndef GW_CODELETS_TABLE_SHARD_H
#define GW_CODELETS_TABLE_SHARD_H

#include "codelets/table/batch.h"
#include "codelets/table/optimizers.h"
#include "codelets/table/recency.h"

typedef enum gw_change_kind {
    GW_CHANGE_PUSH,
    GW_CHANGE_INSERT,        /* a value is a row, with or without its state */
    GW_CHANGE_INSERT_COUNTS, /* of candidates */
    GW_CHANGE_INSERT_TIMES,  /* in a shard that is being loaded, so at once */
    GW_CHANGE_ERASE
} gw_change_kind;

/* Some keys and their places in a store. */
typedef struct gw_slot_list {
    size_t count, missing;
    uint64_t *keys;
    uint32_t *slots;
} gw_slot_list;

typedef struct gw_change {
    gw_change_kind kind;
    size_t width; /* floats for each key */

    /* What the ranks sent, in rank order. Preparing turns the values into the new rows. */
    size_t count;
    uint64_t *keys;
    float *values;

    /* Those keys without their duplicates: on the host, or else on a GPU. */
    gw_split split;
    gw_workspace work;
    gw_batch merged;

    gw_slot_list stored;  /* the keys that get a row */
    gw_slot_list counted; /* the keys that stay candidates */
    float *state;         /* of the stored, after a push */
    float *sums;          /* of one block of gradients; in a heap, of all, and first their code */
    gw_region region;
} gw_change;

/* Rank r sent a change's keys from starts[r] up to starts[r + 1]. */
typedef struct gw_senders {
    const size_t *starts;
    size_t ranks;
} gw_senders;

typedef struct gw_shard gw_shard;

/* The keys that one rank asks for, and where their rows go. */
typedef struct gw_lookup {
    const uint64_t *keys;
    size_t count;
    float *rows;
} gw_lookup;

/*
 * The serving side of a call, for a shard in one kind of memory. On a GPU, messages are in use
 * until the shard's heap has finished.
 */
typedef struct gw_shard_kernels {
    /* `look_up`, `commit` and `evict` run under the shard's lock. */
    void (*look_up)(gw_shard *shard, const gw_lookup *lookups, size_t ranks);
    /* Puts a message of keys and their coded floats into the change, from place `first` on. */
    void (*receive)(gw_shard *shard, size_t first, size_t count, gw_codec_id codec,
                    const uint64_t *message);
    gw_status (*prepare)(gw_shard *shard, gw_senders senders, double lr);
    void (*commit)(gw_shard *shard);
    /* Removes up to GW_EVICTED_BLOCK distinct keys, which are on the host. */
    void (*evict)(gw_shard *shard, gw_store *store, const uint64_t *keys, size_t count);
} gw_shard_kernels;

extern const gw_shard_kernels gw_host_shard_kernels;

/* A shard's stores, as the index of what it has for each. */
enum {
    GW_ROWS,
    GW_CANDIDATES,
    GW_STORES
};

struct gw_shard {
    const gw_shard_kernels *kernels;
    gw_heap *heap;
    const gw_options *options;
    gw_optimizer optimizer;
    size_t limit;
    size_t capacity; /* of the whole table; 0 for none */

    pthread_mutex_t lock; /* held to change these, or to read them beside a change */
    gw_store rows;
    gw_store candidates; /* a key's one float of state counts the pushes that named it */
    uint64_t pushes, evicted;
    size_t peak_bytes;

    /* Only with a capacity. */
    gw_recency recency[GW_STORES];
    uint64_t clock; /* the time of the latest push or insert, which is the same on all shards */

    uint64_t push; /* the number of the one in progress, as gw_table_update has it */
    gw_change change;
};

/* `options` must outlive the shard, which holds no memory at first. */
void gw_shard_init(gw_shard *shard, const gw_shard_kernels *kernels, gw_heap *heap, size_t dim,
                   const gw_options *options, gw_optimizer optimizer);
void gw_shard_free(gw_shard *shard);

/* The shard must have no rows. */
void gw_shard_set_optimizer(gw_shard *shard, gw_optimizer optimizer);

size_t gw_shard_bytes(const gw_shard *shard);

void gw_shard_look_up(gw_shard *shard, const gw_lookup *lookups, size_t ranks);

/* Makes room for the keys that the change will receive. */
gw_status gw_shard_begin(gw_shard *shard, gw_change_kind kind, size_t width, size_t count);

/* Once all keys are received: does all that can fail. */
gw_status gw_shard_prepare(gw_shard *shard, gw_senders senders, double lr);

/* Commits the change, or drops it, however far it has come. */
void gw_shard_end(gw_shard *shard, bool commit);

/* For the kernels. */

enum {
    /* So few that the next block of rows arrives from memory while this one is worked on. */
    GW_BLOCK_FLOATS = 512,
    GW_EVICTED_BLOCK = 2048
};

/* Where a NaN or an infinity was found. */
typedef enum gw_flaw {
    GW_FLAW_SENT,
    GW_FLAW_SUM,
    GW_FLAW_ROW,
    GW_FLAW_STATE
} gw_flaw;

/* Fails with the flaw's text. For GW_FLAW_SENT, `place` is the key's among those sent. */
gw_status gw_shard_refuse(const gw_shard *shard, gw_flaw flaw, uint64_t key, gw_senders senders,
                          size_t place);

/* Runs the caller's optimizer, or a built-in one on the host. */
gw_status gw_shard_optimize(const gw_shard *shard, const gw_table_update *update);

/* The store that gets the change's `stored` keys. */
static inline gw_store *gw_shard_target(gw_shard *shard)
{
    return shard->change.kind == GW_CHANGE_INSERT_COUNTS ? &shard->candidates : &shard->rows;
}

#endif
