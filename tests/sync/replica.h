/* One rank's weights on a sync, in every type, and an optimizer's steps that any rank can replay.
 */
#ifndef GW_TESTS_SYNC_REPLICA_H
#define GW_TESTS_SYNC_REPLICA_H

#include "tests/support/harness.h"
#include "tests/support/values.h"

enum {
    PARTS = 5,
    ROW = 20,
    WEIGHTS = 60 * ROW
};

/* The first of each tensor, among all the weights. One tensor is empty. */
static const size_t PART_STARTS[PARTS + 1] = {0, 900, 1000, 1000, 1100, WEIGHTS};
static const gw_dtype PART_TYPES[PARTS] = {GW_F32, GW_F64, GW_F32, GW_F16, GW_BF16};
static const char *const PART_NAMES[PARTS] = {"single", "double", "empty", "half", "brain"};

typedef struct replica {
    gw_sync *sync;
    void *parts[PARTS];
} replica;

/* Committed, with exchange=weights. Each rank offers other first weights. */
replica replica_open(gw_engine *engine, const char *options);

/* Returns what gw_sync_destroy() does. */
gw_status replica_close(replica *r);

double replica_get(const replica *r, size_t i);
void replica_set(const replica *r, size_t i, double value);
uint64_t replica_counter(const replica *r, gw_sync_stat counter);

/* What the tensor that holds weight i would make of a value. */
double rounded(size_t i, double value);

/* Of weight i after some dozens of steps and exchanges. */
double tolerance(size_t i);

double first_weight(int rank, size_t i);

/* Every fifth row gets no gradient. */
static inline bool is_idle(size_t i)
{
    return i / ROW % 5 == 0;
}

double next_weight(int rank, uint64_t step, size_t i, double weight);

/* The optimizer's part of the current step. */
void replica_learn(const replica *r);

/* The sync's part: marks and waits. */
void replica_end_step(const replica *r);

void replica_steps(const replica *r, int steps);
void replica_read(const replica *r, double weights[WEIGHTS]);
void assert_same_bits(const replica *a, const replica *b);

#endif
