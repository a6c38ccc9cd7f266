/* A stand-in for a training job, for the benchmarks of gw_sync. Any failure ends the job. */
#ifndef GW_BENCH_TRAINING_H
#define GW_BENCH_TRAINING_H

#include <gradweave.h>

typedef struct job {
    int rank;
    int ranks;
    gw_engine *engine;
} job;

/* Where the layers' gradients lie. */
typedef enum layout {
    APART,     /* with gaps, as separate allocations would */
    END_TO_END /* as views of one flat buffer */
} layout;

/* Layers of one size. */
typedef struct network {
    gw_sync *sync;
    int layers;
    size_t count;  /* of floats in a layer */
    size_t stride; /* from one layer's to the next */
    float *gradients;
    long work; /* rounds of arithmetic for each layer */
    uint32_t seed;
} network;

/* What a step is made of. */
enum {
    COMPUTE = 1,
    EXCHANGE = 2
};

void must(gw_status status);

job job_start(int *argc, char ***argv);
void job_end(job *j);

network network_create(const job *j, int layers, size_t count, layout placed, const char *options);
void network_destroy(network *net);

/* Sets the same amount of work on all ranks, such that COMPUTE alone takes about `seconds`. */
void network_calibrate(network *net, double seconds);

/* A backward pass, an exchange, or both at once. */
void network_step(network *net, int parts);

/* Starts a step on all ranks together, and returns the seconds that the slowest took. */
double network_time_step(network *net, int parts);

/* The greatest over the ranks of the seconds since `start`, which is from MPI_Wtime(). */
double slowest_since(double start);

/* Sorts the values. */
double median(double *values, size_t count);

#endif
