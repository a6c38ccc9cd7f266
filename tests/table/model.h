/* A serial dictionary, and seeded random calls for it and for the table that must match it. */
#ifndef GW_TESTS_TABLE_MODEL_H
#define GW_TESTS_TABLE_MODEL_H

#include "graphs/table/table.h"
#include "tests/support/testing.h"

enum {
    MODEL_KEYS = 1500,
    MODEL_DIM = 17,    /* the most */
    MODEL_BATCH = 600, /* likewise */
    MODEL_RANKS = 16
};

typedef struct model_entry {
    bool has_row;
    size_t named; /* by pushes, while it had none */
    float row[MODEL_DIM];
    float squares;
    uint64_t time; /* of the latest push or insert that named it */
} model_entry;

typedef struct model_batch {
    size_t count;
    size_t ids[MODEL_BATCH];
    uint64_t keys[MODEL_BATCH];
    float values[MODEL_BATCH * MODEL_DIM]; /* given; for a pull, expected */
} model_batch;

typedef struct model {
    size_t dim;
    gw_options options;
    rng random;
    model_entry entries[MODEL_KEYS];

    uint64_t clock, evicted;

    /* The latest call. */
    gw_table_op op;
    bool refused; /* since it names more keys than the capacity */
    model_batch batches[MODEL_RANKS];
} model;

/* Settings that between them take every path. */
typedef struct model_case {
    size_t dim;
    const char *options;
} model_case;

extern const model_case model_cases[];
extern const size_t model_case_count;

/* Free it with free(). */
model *model_make(model_case c, uint32_t seed);

/* Draws a pull, push, insert or erase of `ranks` ranks, and carries it out. */
void model_step(model *m, int ranks);

/* Forgets the oldest rows and candidates beyond the capacity, as each step does. */
void model_evict(model *m);

uint64_t model_key(size_t id);
uint64_t model_rows(const model *m);
uint64_t model_candidates(const model *m);
void model_read(const model *m, size_t id, float *row);

#endif
