/*
 * The kernels for a GPU, as the runtime sees them. Each does what its namesake in codelets/ does,
 * with the same bits and the same wire format.
 *
 * A launcher takes device pointers, queues its work on the current GPU or adds it to a batch, and
 * returns a cudaError_t without waiting. It allocates nothing from CUDA, keeps no pointer to its
 * arguments, and leaves the thread's last CUDA error alone unless it fails. A count may be 0, and
 * values are aligned only for their type.
 */
#ifndef GW_CODELETS_CUDA_LAUNCHERS_H
#define GW_CODELETS_CUDA_LAUNCHERS_H

#ifdef __cplusplus
extern "C" {
#endif

#include "codelets/codecs/codec.h"
#include "codelets/reduce/carry.h"
#include "codelets/reduce/values.h"

enum {
    GW_CUDA_PAGES_BYTES = 2 << 20
};

/* Memory that the launches on one GPU share: so many bytes on each side, zeroed at first. */
typedef struct gw_cuda_pages {
    void *pinned, *device;
} gw_cuda_pages;

/*
 * Calls that become one launch, with the effect that they would have had in order. It takes more
 * if the codec changes, or if no pages are free. A sparsifier, squares() and a fill of bytes flush
 * the batch and launch on their own.
 */
typedef struct gw_cuda_batch {
    gw_cuda_pages pages;                 /* none if `pinned` is NULL */
    struct gw_cuda_recording *recording; /* NULL while it is empty */
} gw_cuda_batch;

typedef struct gw_cuda_queue {
    struct CUstream_st *stream;
    void *workspace; /* for encode, decode and squares: junk, and as large as workspace() asks */
    int *report;     /* in pinned host memory; a kernel writes it only to report a finding */
    gw_cuda_batch *batch; /* where calls gather until it is flushed; NULL launches each at once */
} gw_cuda_queue;

typedef struct gw_launchers {
    /* Both leave the batch empty, and a batch must end so. The queue need not have one. */
    int (*flush)(const gw_cuda_queue *on);
    void (*discard)(gw_cuda_batch *batch);

    /* Whether the codec has kernels. The raw class, which serves its warm-up, comes with it. */
    bool (*takes)(const gw_codec *codec);
    /* The bytes that coding a message of `count` values needs, either way. */
    size_t (*workspace)(const gw_codec *codec, size_t count);

    /* Of whole messages, as gw_codec_*(). A code that cannot be decoded reports GW_ERR_FORMAT. */
    int (*encode)(const gw_cuda_queue *on, const gw_codec *codec, gw_key key, size_t count,
                  const void *in, void *residual, void *code);
    int (*decode)(const gw_cuda_queue *on, const gw_codec *codec, size_t count, const void *code,
                  const gw_sink *sink);
    int (*merge)(const gw_cuda_queue *on, const gw_codec *codec, size_t bytes, const void *a,
                 const void *b, double divisor, void *out);
    /* Reports 1 unless gw_codec_is_finite(). */
    int (*inspect_code)(const gw_cuda_queue *on, const gw_codec *codec, size_t count,
                        const void *code);

    /* The two do not overlap, unless they are equal. */
    int (*copy)(const gw_cuda_queue *on, void *to, const void *from, size_t bytes);
    int (*convert)(const gw_cuda_queue *on, size_t count, gw_floats out, gw_floats in);
    /* As gw_half_reduce(), or with all three of f64. */
    int (*reduce)(const gw_cuda_queue *on, gw_op op, size_t count, gw_floats a, gw_floats b,
                  double divisor, gw_floats out);
    int (*reduce_integers)(const gw_cuda_queue *on, gw_dtype type, gw_op op, size_t count,
                           const void *a, const void *b, void *out);
    int (*divide)(const gw_cuda_queue *on, gw_dtype type, size_t count, void *values,
                  double divisor);

    /* As gw_values_*(). */
    int (*fill)(const gw_cuda_queue *on, gw_dtype type, size_t count, void *values, double value);
    int (*scale)(const gw_cuda_queue *on, gw_dtype type, size_t count, void *values, double factor);
    int (*add)(const gw_cuda_queue *on, gw_dtype type, size_t count, void *values,
               const void *addends, double factor);
    int (*momentum)(const gw_cuda_queue *on, gw_dtype type, size_t count, void *out, void *velocity,
                    const void *in, double factor);
    /* Sums in any fixed order, so these bits may differ. */
    int (*squares)(const gw_cuda_queue *on, gw_dtype type, size_t count, const void *in,
                   const void *decoded, const void *residual, gw_squares *sums);
    /* Reports 1 unless gw_values_finite(). */
    int (*inspect)(const gw_cuda_queue *on, gw_dtype type, size_t count, const void *values);
    /* Turns infinities into NaN, which no maximum or minimum hides. */
    int (*spoil)(const gw_cuda_queue *on, gw_dtype type, size_t count, void *values);
    /* Reports 1 unless gw_values_within(). */
    int (*inspect_within)(const gw_cuda_queue *on, gw_dtype type, size_t count, const void *values,
                          double limit);
    int (*clamp)(const gw_cuda_queue *on, gw_dtype type, size_t count, void *state, void *backup,
                 double limit);
    int (*unclamp)(const gw_cuda_queue *on, gw_dtype type, size_t count, void *state,
                   const void *backup, double limit);

    /* As their namesakes in half.h and carry.h. */
    int (*weighted_sum)(const gw_cuda_queue *on, size_t count, gw_floats a, double factor_a,
                        gw_floats b, double factor_b, float *out);
    int (*locate)(const gw_cuda_queue *on, size_t count, float *places, const float *result,
                  const float *carry);
    int (*probe)(const gw_cuda_queue *on, size_t count, float *places, const uint16_t *input);
    int (*narrow_carrying)(const gw_cuda_queue *on, size_t count, uint16_t *out,
                           const float *result, float *carry, const float *probes);
} gw_launchers;

extern const gw_launchers gw_cuda_launchers;

/* The files that have kernels, each known by one of them. */
typedef struct gw_cuda_module {
    const void *kernel;
    const struct gw_cuda_module *next;
} gw_cuda_module;

extern const gw_cuda_module *gw_cuda_modules;

#ifdef __cplusplus
}
#endif

#endif
