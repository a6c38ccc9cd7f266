/*
 * A table's checkpoint, as save.c and load.c see it: the shards one after another, in arrays that
 * say nothing of ranks. An exported state, or image, is one shard in the same arrays.
 */
#ifndef GW_TABLE_CHECKPOINT_H
#define GW_TABLE_CHECKPOINT_H

#include "checkpoint/checkpoint.h"
#include "table/table.h"

enum {
    VERSION = 1,
    SLICE_BYTES = 4 << 20
};

typedef enum column {
    KEYS,
    ROWS,
    STATE,
    TIMES,
    COLUMNS
} column;

/* One of a shard's two stores, as the file has it. */
typedef struct section {
    const char *kinds[COLUMNS];
    gw_table_op op;
    const gw_store *store;
    const gw_recency *recency;
    size_t bytes[COLUMNS]; /* of one key; 0 for a column that the shard does not have */
    uint64_t count;
    const gw_entry *entries[COLUMNS]; /* NULL for an array that is left out */
} section;

static inline section gw_section_of(const gw_shard *shard, int store)
{
    static const section named[GW_STORES] = {
        {{"keys", "rows", "state", "times"}, GW_TABLE_OP_LOAD_ROWS},
        {{"candidates", NULL, "counts", "candidate_times"}, GW_TABLE_OP_LOAD_COUNTS}};
    section s = named[store];

    s.store = store == GW_ROWS ? &shard->rows : &shard->candidates;
    s.recency = &shard->recency[store];
    s.bytes[KEYS] = sizeof(uint64_t);
    s.bytes[ROWS] = s.store->dim * sizeof(float);
    s.bytes[STATE] = s.store->state_dim * sizeof(float);
    s.bytes[TIMES] = shard->capacity > 0 ? sizeof(uint64_t) : 0;
    return s;
}

static inline gw_checkpoint gw_table_checkpoint(const gw_table *table, gw_table_op op,
                                                const char *path)
{
    return (gw_checkpoint){table->comm,
                           table->options.timeout,
                           gw_table_op_name(op),
                           path,
                           {"gradweave.table", VERSION}};
}

static inline gw_checkpoint gw_table_image(const gw_table *table, const char *call)
{
    return (gw_checkpoint){
        table->comm, table->options.timeout, call, "state", {"gradweave.shard", VERSION}};
}

static inline gw_shape gw_column_shape(const section *s, column c)
{
    return c == KEYS || c == TIMES ? gw_vector(GW_U64, s->count)
                                   : gw_matrix(GW_F32, s->count, s->bytes[c] / sizeof(float));
}

#endif
