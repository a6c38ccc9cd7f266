/* What the CUDA tests share. The cases run alike on a GPU and on the stand-in. */
#ifndef GW_TESTS_RUNTIME_CUDA_GPU_H
#define GW_TESTS_RUNTIME_CUDA_GPU_H

#include "tests/support/tensors.h"

#include <cuda_runtime_api.h>
#include <gradweave/cuda.h>

#define assert_cuda(call) assert_int_equal(call, cudaSuccess)

/* The application's: on the last GPU, which the ranks share, and named to the library. */
extern cudaStream_t stream;

void gpu_start(void);

/* Each program has its own: keeps a stream busy for a while, as a slow kernel does. */
void hold(cudaStream_t held, double seconds);

/* Long enough for an exchange that does not wait to run ahead. */
#define A_WHILE 0.03

/* Values that the test writes and reads in `host`, and gives to the library as `data`. */
typedef struct twin {
    tensor host;
    void *data;
    void *pinned; /* NULL if `data` is the host's too */
} twin;

twin twin_make(gw_dtype type, size_t count, bool on_gpu);
void twin_free(twin t);

/* Fills `host` with values of about 1, in any type of floats. */
void twin_draw(twin t, rng *r);

/* Queues the copy to `data`, and does not wait. Pull before the next push. */
void twin_push(twin t);
void twin_push_on(twin t, cudaStream_t on);

/* Brings `host` up to date with what the stream sees. */
void twin_pull(twin t);

gw_status twin_reduce(gw_engine *engine, const char *name, twin in, twin out, const char *options);

/* Each runs its file's cases, and returns how many failed. */
int test_collectives(void);
int test_plans(void);
int test_streams(void);
int test_syncs(void);
int test_tables(void);

/* Those that need the stand-in. */
int test_discipline(void);
int test_faults(void);
int test_memory(void);
int test_stalls(void);
int test_table_faults(void);
int test_table_messages(void);
int test_traces(void);

/* Whether the emulated program's MPI takes device pointers. */
extern bool mpi_is_aware;

/* Whether its engines' messages stay on the GPU, and a value of `gpu_transport` with which they do.
 */
extern bool links_are_direct;
extern const char *direct_transport;

#endif
