/* A sync of one tensor, with the total of its deliveries. */
#ifndef GW_TESTS_SYNC_ONE_TENSOR_H
#define GW_TESTS_SYNC_ONE_TENSOR_H

#include "tests/support/values.h"
#include "tests/sync/fixture.h"

enum {
    COUNT = 2500 /* two groups of 1,024 and a part of one */
};

/* A sync of one tensor, "A", of any type but f64. */
typedef struct run {
    model m;
    gw_dtype type;
    float values[COUNT];   /* or as many halves */
    double total[COUNT];   /* of the deliveries without a step that was not finite */
    float residual[COUNT]; /* when last read */
} run;

void run_open(run *r, gw_engine *engine, gw_dtype type, const char *options, const char *more);
double at(const run *r, size_t i);
void fill(run *r, double value);
uint64_t nonfinite_steps(const run *r);

/* After a wait or a drain. A delivery that is not reported must be finite. */
void take(run *r, uint64_t nonfinite_before);

void step(run *r);
void steps_on(run *r, int steps, double value);
void drain(run *r);
void read_residual(run *r);
void set_residual(run *r, float value);
void assert_values(const run *r, double value);

/* Up to the rounding of each delivery. */
void assert_total(const run *r, double value);

void move_state(const run *from, const run *to);

#endif
