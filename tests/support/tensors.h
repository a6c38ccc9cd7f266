/* Values of either type, and inputs whose sums are exact in any order. */
#ifndef GW_TESTS_SUPPORT_TENSORS_H
#define GW_TESTS_SUPPORT_TENSORS_H

#include "tests/support/harness.h"

typedef struct tensor {
    gw_dtype type;
    size_t count, bytes;
    void *data;
} tensor;

static const char *const LOSSY[] = {"codec=1bit", "codec=1bit, threshold=mean",
                                    "codec=2bit", "codec=4bit, self=on",
                                    "codec=8bit", "codec=16bit"};

/* Zeroed. Free its `data`. */
static inline tensor tensor_make(gw_dtype type, size_t count)
{
    const size_t bytes = count * (type == GW_F64 ? sizeof(double) : sizeof(float));
    const tensor t = {type, count, bytes, calloc(bytes > 0 ? bytes : 1, 1)};
    if (t.data == NULL)
        abort();
    return t;
}

static inline double tensor_get(tensor t, size_t i)
{
    return t.type == GW_F64 ? ((double *)t.data)[i] : ((float *)t.data)[i];
}

static inline void tensor_set(tensor t, size_t i, double value)
{
    if (t.type == GW_F64)
        ((double *)t.data)[i] = value;
    else
        ((float *)t.data)[i] = (float)value;
}

static inline void tensor_fill(tensor t, double value)
{
    for (size_t i = 0; i < t.count; i++)
        tensor_set(t, i, value);
}

static inline void tensor_draw(tensor t, rng *r)
{
    for (size_t i = 0; i < t.count; i++)
        tensor_set(t, i, 2 * rng_uniform(r) - 1);
}

static inline void assert_all_equal(tensor t, double value)
{
    for (size_t i = 0; i < t.count; i++)
        if (tensor_get(t, i) != value)
            fail_msg("value %zu is %g, not %g", i, tensor_get(t, i), value);
}

static inline gw_status reduce(gw_engine *engine, const char *name, tensor in, tensor out,
                               const char *options)
{
    return gw_allreduce(engine, name, in.data, out.data, in.count, in.type, options);
}

static inline double pattern(size_t i, int step)
{
    return (double)((i + 31 * (size_t)step) % 251) - 125;
}

static inline void fill_pattern(tensor t, int rank, int step)
{
    for (size_t i = 0; i < t.count; i++)
        tensor_set(t, i, (rank + 1) * pattern(i, step));
}

static inline void assert_pattern(tensor t, double factor, int step)
{
    for (size_t i = 0; i < t.count; i++)
        if (tensor_get(t, i) != factor * pattern(i, step))
            fail_msg("value %zu of %zu is %g, not %g", i, t.count, tensor_get(t, i),
                     factor * pattern(i, step));
}

/* The factor in the sum of fill_pattern() over `ranks`. */
static inline double pattern_sum(int ranks)
{
    return 0.5 * ranks * (ranks + 1);
}

/* Collective over `comm`, which is the engine's. */
static inline void assert_engine_sums(gw_engine *engine, MPI_Comm comm, int step)
{
    const tensor t = tensor_make(GW_F32, 5000);
    int rank = 0;
    int size = 0;

    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &size);
    fill_pattern(t, rank, step);
    assert_ok(reduce(engine, "probe", t, t, "chunk=2KiB"));
    assert_pattern(t, pattern_sum(size), step);
    free(t.data);
}

/* Whether this is the rank that a test makes misbehave. */
static inline bool is_last_rank(void)
{
    return world_rank == world_size - 1;
}

#endif
