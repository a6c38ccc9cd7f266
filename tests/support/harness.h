/* What tests that run under mpirun share. Link gw_mpi_harness. */
#ifndef GW_TESTS_SUPPORT_HARNESS_H
#define GW_TESTS_SUPPORT_HARNESS_H

#include "tests/support/testing.h"

#include <gradweave.h>

#include <stdbool.h>

/* In MPI_COMM_WORLD. */
extern int world_rank, world_size;

/*
 * Starts MPI as the command line says: PROGRAM [plain|funneled|serialized|multiple|ucx [PATTERN]].
 * "plain", the default, is MPI_Init(). "ucx" is "multiple", with world_engine() wholly on UCX.
 * PATTERN picks tests by name.
 * Only rank 0 reports progress; a failed assertion on any rank is printed and ends the job.
 */
void harness_start(int argc, char **argv);

/* Finalizes MPI, unless a test has, and returns the exit status. */
int harness_finish(int failures);

/* The whole of a main(). */
#define harness_main(argc, argv, tests) \
    (harness_start(argc, argv), harness_finish(cmocka_run_group_tests(tests, NULL, NULL)))

bool has_thread_multiple(void);

/* Collective. */
bool same_on_all_ranks(MPI_Comm comm, const void *data, size_t bytes);

#define assert_same_on_all_ranks(comm, data, bytes) \
    assert_true(same_on_all_ranks(comm, data, bytes))

/* A barrier that sleeps, and so leaves the cores to the ranks that still work. */
void meet(MPI_Comm comm);

void sleep_seconds(double seconds);

/* An engine on MPI_COMM_WORLD. */
gw_engine *world_engine(const char *options);

/* One of the same ranks that does not use MPI. */
gw_engine *joined_engine(const char *options);

/* A test whose `*state` is such an engine, which must then end without an error. */
#define engine_test(test) cmocka_unit_test_setup_teardown(test, open_engine, close_engine)
int open_engine(void **state);
int close_engine(void **state);

uint64_t counter_of(const gw_engine *engine, gw_engine_stat counter);

#endif
