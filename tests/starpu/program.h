/* The parts of a StarPU program that the cases share. */
#ifndef GW_TESTS_STARPU_PROGRAM_H
#define GW_TESTS_STARPU_PROGRAM_H

#include "tests/support/tensors.h"

#include <gradweave/starpu.h>
#include <stdatomic.h>

typedef starpu_data_handle_t handle;

/* Collective. Starts StarPU with that scheduling policy and that many CPU workers. */
void start_starpu(const char *policy, int workers);

/* The same, and then an engine; stop() ends both, and expects no error. */
gw_engine *start(const char *policy, int workers);
void stop(gw_engine *engine);

handle vector_of(tensor t);

/* Submits a task that calls `run` on each value of a vector or a matrix, numbered without gaps. */
typedef double value_fn(double value, size_t index, int argument);
void submit_map(handle h, enum starpu_data_access_mode mode, value_fn *run, int argument);

/* This rank's number, plus 1. */
value_fn own_number;

/* Submits a task that only calls `run`. It writes `h`, unless that is NULL. */
void submit_call(handle h, void (*run)(void *), void *argument);

/* Waits for a vector's or a matrix's tasks, and copies it without gaps. */
void fetch(handle h, tensor to);

/* A vector of floats that holds own_number(), and whose name has had its first call. */
typedef struct gradient {
    const char *name;
    tensor values;
    handle handle;
} gradient;

gradient gradient_make(gw_engine *engine, const char *name, size_t count);
gw_status gradient_submit(gw_engine *engine, gradient g, const char *options);
void gradient_free(gradient g);

/* Waits for its tasks. It must hold the sum of own_number(), reduced `times` times in all. */
void assert_summed(gradient g, int times);

/* Each runs its file's cases, and returns how many failed. */
int test_data(void);
int test_failures(void);
int test_order(void);
int test_tiled(void);

#endif
