/* The kernels for f16 and bf16, as types of tensors and as codes. All sets give the same bits. */
#ifndef GW_CODELETS_REDUCE_HALF_H
#define GW_CODELETS_REDUCE_HALF_H

#include "codelets/reduce/half_scalar.h"
#include "codelets/simd/isa.h"

/*
 * A group of at most GW_HALF_GROUP values, of f32 or f64, coded as `wire`. The code is 2 bytes a
 * value, after a 16-bit exponent if the values have a wider range than the wire's type.
 */
typedef struct gw_half_group_kernels {
    void (*encode)(gw_dtype wire, size_t count, const void *in, void *residual, uint16_t *code);
    void (*decode)(gw_dtype wire, size_t count, const uint16_t *code, void *out);
} gw_half_group_kernels;

typedef struct gw_half_kernels {
    void (*widen)(gw_dtype type, size_t count, const uint16_t *in, float *out);
    void (*narrow)(gw_dtype type, size_t count, const float *in, uint16_t *out);
    gw_half_group_kernels f32, f64;
} gw_half_kernels;

extern const gw_half_kernels gw_half_portable, gw_half_f16c;

/* The fastest that go with `isa` on this processor. */
const gw_half_kernels *gw_half_kernels_of(const gw_isa *isa);

static inline bool gw_half_is_scaled(gw_dtype wire, gw_dtype type)
{
    return wire == GW_F16 || type == GW_F64;
}

/* Values of f32, f16 or bf16. */
typedef struct gw_floats {
    gw_dtype type;
    void *data;
} gw_floats;

/* out = in, where at least one of them is f32. */
void gw_half_convert(size_t count, gw_floats out, gw_floats in);

/* out = (a op b) / divisor, worked out in f32. `out` may equal either. */
void gw_half_reduce(gw_op op, size_t count, gw_floats a, gw_floats b, double divisor,
                    gw_floats out);

/* out = a * factor_a + b * factor_b, with each product rounded to f32. `out` may equal either. */
void gw_half_weighted_sum(size_t count, gw_floats a, double factor_a, gw_floats b, double factor_b,
                          float *out);

#endif
