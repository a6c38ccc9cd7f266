/* The kernels, once for each instruction set. All sets give the same bits. */
#ifndef GW_CODELETS_SIMD_ISA_H
#define GW_CODELETS_SIMD_ISA_H

#include "codelets/codecs/drive/drive.h"
#include "codelets/codecs/quantizer/quantizer.h"
#include "codelets/codecs/sparse/sparse.h"

#include <gradweave/graph.h>

/* Where a kernel's values x go: out = (base + x) / divisor. `out` may equal `base`. */
typedef struct gw_sink {
    void *out;
    const void *base; /* NULL for none */
    double divisor;   /* used only with a base */
    bool stream;      /* `out` will not be read soon, so it may bypass the cache */
} gw_sink;

typedef struct gw_kernels {
    /* Codes in + residual, and leaves what was lost in `residual`, which may be NULL. */
    void (*quantize)(const gw_quantizer *q, size_t count, const void *in, void *residual,
                     void *code);
    void (*unquantize)(const gw_quantizer *q, size_t count, const void *code, const gw_sink *sink);
    /* out = (a op b) / divisor. `out` may equal either. */
    void (*reduce)(gw_op op, size_t count, const void *a, const void *b, double divisor, void *out);
    void (*divide)(size_t count, double divisor, void *values);
    bool (*all_finite)(size_t count, const void *values);
    /* Puts values into a sink. If that streams, call end_stream() after the last. */
    void (*pour)(size_t count, const void *values, const gw_sink *sink);
    void (*end_stream)(void);

    /* A block with NaN or infinity decodes to NaN. Any bytes are a code that is safe to decode.
     * `errors` is NULL for no feedback. */
    void (*drive_encode)(const gw_drive *d, size_t count, const void *in, int8_t *errors,
                         void *code);
    void (*drive_decode)(const gw_drive *d, size_t count, const void *code, const gw_sink *sink);
    /* Decodes the second code with the first one's decoding for a base. They differ in their keys.
     */
    void (*drive_decode_pair)(const gw_drive d[2], size_t count, const void *const codes[2],
                              const gw_sink *sink);
    bool (*drive_is_finite)(const gw_drive *d, size_t count, const void *code);

    /* These code in + residual like quantize(). If any input is NaN or infinite, all of the code
     * decodes to NaN and the residual stays as it was. */
    void (*topk_encode)(const gw_sparsifier *s, size_t count, const void *in, void *residual,
                        void *code);
    void (*randk_encode)(const gw_sparsifier *s, size_t count, const void *in, void *residual,
                         void *code);
    /* Into their own base, with a divisor of 1, these touch only the kept positions. Top-k returns
     * false, having written nothing, unless the code has k ascending indices below `count`. */
    bool (*topk_decode)(const gw_sparsifier *s, size_t count, const void *code,
                        const gw_sink *sink);
    void (*randk_decode)(const gw_sparsifier *s, size_t count, const void *code,
                         const gw_sink *sink);
    bool (*sparse_is_finite)(const gw_sparsifier *s, size_t count, const void *code);
} gw_kernels;

typedef struct gw_isa {
    const char *name;
    const gw_kernels *f32;
    const gw_kernels *f64;
    /* out = a op b, where sums wrap. `out` may equal either. */
    void (*reduce_integers)(gw_dtype type, gw_op op, size_t count, const void *a, const void *b,
                            void *out);
} gw_isa;

extern const gw_isa gw_isa_portable, gw_isa_avx2, gw_isa_avx512, gw_isa_neon;

/* The sets that this processor runs, from the portable one at 0 to the fastest; then NULL. */
const gw_isa *gw_isa_supported(int index);
const gw_isa *gw_isa_fastest(void);

static inline const gw_kernels *gw_isa_kernels(const gw_isa *isa, gw_dtype type)
{
    return type == GW_F32 ? isa->f32 : isa->f64;
}

#endif
