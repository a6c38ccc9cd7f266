/*
 * A batch of keys on the host, without its duplicates and split by shard, and the passes over its
 * rows.
 *
 * Each pass goes through the rows in their own order, and no branch depends on whether a key
 * repeats. So the keys that do are dealt with apart: their rows are folded into one before any is
 * gathered, and a row is spread from its key's first place after all have been scattered.
 */
#ifndef GW_CODELETS_TABLE_SPLIT_H
#define GW_CODELETS_TABLE_SPLIT_H

#include "codelets/table/memory.h"

/* A later place of a key. The keys that have any are numbered from 1, and that is their fold. */
typedef struct gw_repeat {
    uint32_t place, fold;
} gw_repeat;

/* Zeroed, it is empty. */
typedef struct gw_split {
    size_t count;
    uint64_t *keys;   /* distinct; shard by shard, and within one as they first appeared */
    size_t *shards;   /* shard s has keys[shards[s]] up to keys[shards[s + 1]] */
    uint32_t *firsts; /* the place where each first appeared */
    uint32_t *folds;  /* of each; 0 if it appeared once */

    size_t repeat_count, fold_count;
    gw_repeat *repeats; /* by place */
    uint32_t *origins;  /* by fold: its key's first place */
    gw_region region;
} gw_split;

/* What a user of splits needs for itself. Zeroed, it is empty. */
typedef struct gw_workspace {
    gw_region scratch, folded;
} gw_workspace;

void gw_workspace_free(gw_workspace *work);

/* False if memory runs out. */
bool gw_split_make(gw_split *split, gw_workspace *work, const uint64_t *keys, size_t count,
                   size_t shards);

/* Folds each repeated key's rows into their sum, or else its last. False if memory runs out. */
bool gw_split_fold(const gw_split *split, gw_workspace *work, size_t width, bool summed,
                   const float *rows);

/*
 * Copies the rows of `count` distinct keys, from `first` on, to `dense`. With one shard, all rows
 * can be gathered in place.
 */
void gw_split_gather(const gw_split *split, const gw_workspace *work, size_t first, size_t count,
                     size_t width, const float *rows, float *dense);

#endif
