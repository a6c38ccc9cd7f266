/*
 * The benchmark's data, and its check of the results.
 *
 * Each rank repeats a pool of random values over its tensor, from a new place in the pool at every
 * call. The pools are reduced once, so the right result is known without another exchange.
 */
#ifndef GW_CLI_WORKLOAD_H
#define GW_CLI_WORKLOAD_H

#include "base/options.h"

#include <mpi.h>

enum {
    CLI_POOL = 65521, /* a prime, so that no misplaced tile lands on equal values */
    CLI_SAMPLES = 8192
};

typedef struct cli_workload {
    gw_dtype type;
    MPI_Op op;
    size_t count;
    void *in, *out; /* of `count` values */

    size_t place;  /* in the pool, of in[0] */
    void *pool;    /* this rank's */
    double *exact; /* the reduction of all pools */
} cli_workload;

/* What one contender has got wrong so far, at evenly spread positions. Zeroed, nothing. */
typedef struct cli_errors {
    double owed[CLI_SAMPLES]; /* all right results less all results */
    double squares;           /* of each call's error */
    double overlap, signal;   /* the sums of result times right one, and of right one squared */
    size_t calls;
} cli_errors;

/* Standard normal values, as gradients roughly are, which repeat after CLI_POOL. */
void cli_draw_values(gw_dtype type, size_t count, uint32_t seed, void *values);

/* Collective. Free `workload` whatever this returns. */
gw_status cli_workload_make(size_t count, gw_dtype type, gw_reduction op, cli_workload *workload);
void cli_workload_free(cli_workload *workload);

/* Gives `in` new values. All ranks call it equally often. */
void cli_workload_refill(cli_workload *workload);

/* Below, `out` is taken to be the reduction divided by `divisor`. */

/* Whether every value of `out` is right, but for rounding. */
bool cli_workload_is_exact(const cli_workload *workload, double divisor);

/* Adds the result of a call on cli_workload_refill()'s values. */
void cli_errors_add(cli_errors *errors, const cli_workload *workload, double divisor);

/* Adds the result of a call on zeros, which holds only what earlier calls withheld. */
void cli_errors_repay(cli_errors *errors, const cli_workload *workload, double divisor);

/* The RMS error of one call, and of the sum of all calls, relative to the RMS of the right one. */
double cli_errors_call_error(const cli_errors *errors, const cli_workload *workload);
double cli_errors_running_error(const cli_errors *errors, const cli_workload *workload);

/* The multiple of the right results that fits the results best, and its standard error. */
double cli_errors_gain(const cli_errors *errors);
double cli_errors_gain_error(const cli_errors *errors, const cli_workload *workload);

#endif
