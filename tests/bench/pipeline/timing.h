/* What the pipeline's benchmarks share. They run on MPI_COMM_WORLD, and any failure ends the job.
 */
#ifndef GW_TESTS_BENCH_PIPELINE_TIMING_H
#define GW_TESTS_BENCH_PIPELINE_TIMING_H

#include <gradweave.h>
#include <gradweave/pipeline.h>

enum {
    MICROBATCHES = 16,
    MOST_STAGES = 64,
    ROUNDS = 3
};

extern int rank, ranks;
extern gw_engine *engine;

void start_job(void);
int finish_job(void);

/* A pipeline of one layer a stage, each with `count` floats of output, that has taken a step. */
gw_pipeline *warm_pipeline(const char *schedule, int stages, size_t count, gw_model callbacks);
void take_step(void *pipeline);
void close_pipeline(gw_pipeline *pipeline);

/* The time from a barrier until the last rank is through `work`. */
double time_job(void (*work)(void *context), void *context);

/* Sorts them. */
double median(double values[ROUNDS]);

void nap(double seconds);

#endif
