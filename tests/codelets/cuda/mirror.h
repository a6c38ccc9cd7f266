/* Arrays that the CPU's kernels and the GPU's each work on a copy of, to be compared afterwards. */
#ifndef GW_TESTS_CODELETS_CUDA_MIRROR_H
#define GW_TESTS_CODELETS_CUDA_MIRROR_H

#include "codelets/cuda/launchers.h"
#include "tests/support/testing.h"
#include "tests/support/values.h"

#include <cuda_runtime_api.h>

#define assert_cuda(call) assert_int_equal(call, cudaSuccess)

extern gw_cuda_queue queue;

/* What a failure prints. */
extern char case_name[256];

/* False if there is no GPU. */
bool queue_open(void);
void queue_close(void);

/* Waits for the queue, and returns and clears what its kernels reported. */
int take_report(void);

typedef struct mirror {
    char *host, *gpu;
    size_t bytes, margin; /* junk lies on both sides, and must stay as it is */
} mirror;

/* It starts as junk on the host, `skew` bytes past an aligned address. */
mirror mirror_new(size_t bytes, size_t skew);
void mirror_free(mirror m);
void mirror_push(mirror m);
void mirror_pull(mirror m);

/* The copies must have the same bits, but that any NaN is as good as another. */
void assert_same_values(mirror m, gw_dtype type, const char *what);
void assert_same_bytes(mirror m, const char *what);

typedef enum flavour {
    NORMAL,
    SPARSE, /* mostly zeros, of both signs */
    ZEROS,
    TIED, /* of a few magnitudes */
    HUGE_VALUES,
    ALL_LARGEST,
    TINY,
    SUBNORMAL,
    ANY_SCALE,
    NOT_FINITE, /* a few of them */
    FLAVOURS
} flavour;

void draw_values(rng *r, flavour f, gw_dtype type, size_t count, void *values);

/* Of drawn values, pushed. If `skewed`, it is aligned only for its type. */
mirror mirror_draw(rng *r, flavour f, gw_dtype type, size_t count, bool skewed);

/* Each runs its file's cases, and returns how many failed. */
int test_passes(void);
int test_codecs(void);
int test_batches(void);
int test_table(void);

#endif
