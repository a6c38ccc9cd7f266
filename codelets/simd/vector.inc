/*
 * The vector kernels for one type, written once on the compiler's vector extensions.
 *
 * An instruction set supplies VECTOR_BYTES and what the extensions cannot say:
 *   pack_group(), unpack_group()  GROUP levels between 32-bit lanes and the wire format;
 *                                 at one bit, a lane is all ones or zero
 *   pack_signed_group()           GROUP 32-bit lanes to bytes, clamped to [-127, 127]
 *   unpack_signed_group()         GROUP signed integers of 8 or 16 bits to such lanes
 *   repeat_16_bytes()             fills a vector with copies of them
 *   stream_vector(), end_stream() stores that bypass the cache, to a 16-byte boundary
 *   multiply_add_f32() and _f64() fused, so used only where that rounds as a product and a sum do
 */
#include "codelets/simd/arithmetic.inc"

#include "codelets/codecs/levels.h"

#define LANES (VECTOR_BYTES / sizeof(real))
#define GROUP_VECTORS (GROUP / LANES)
#define SUM_VECTORS (SUM_LANES / LANES)
#define EACH_VECTOR(k) UNROLLED for (size_t k = 0; (k) < GROUP_VECTORS; (k)++)

#define vec T(vec)
#define mask T(mask)
#define level_vec T(level_vec)
#define bits_vec T(bits_vec)
typedef real vec __attribute__((vector_size(VECTOR_BYTES)));
typedef real_mask mask __attribute__((vector_size(VECTOR_BYTES)));
typedef real_bits bits_vec __attribute__((vector_size(VECTOR_BYTES)));
typedef int32_t level_vec __attribute__((vector_size(LANES * sizeof(int32_t))));

static const gw_kernels *T(reference)(void)
{
    return gw_isa_kernels(&gw_isa_portable, REAL_TYPE);
}

INLINE vec T(load)(const real *at)
{
    vec v;
    memcpy(&v, at, sizeof v);
    return v;
}

INLINE void T(store)(real *at, vec v)
{
    memcpy(at, &v, sizeof v);
}

INLINE vec T(splat)(real x)
{
    return x - (vec){0};
}

INLINE vec T(select)(mask where, vec then, vec otherwise)
{
    return (vec)((where & (mask)then) | (~where & (mask)otherwise));
}

/* Of fewer values than a vector has; zeros follow them. Stores to single lanes would stall. */
static vec T(load_part)(const real *at, size_t n)
{
    mask lanes = {0};
    vec v = {0};

    UNROLLED
    for (size_t lane = 0; lane < LANES; lane++)
        lanes[lane] = (real_mask)lane;
    for (size_t lane = 0; lane < n; lane++)
        v = T(select)(lanes == (real_mask)lane, T(splat)(at[lane]), v);
    return v;
}

INLINE vec T(magnitude)(vec v)
{
    return (vec)((mask)v & ~(mask)T(splat)((real)-0.0));
}

/* Division by a power of two, 1 included, is an exact and much cheaper multiplication. */
typedef struct {
    real by, inverse;
    bool exact;
} T(divisor);

INLINE T(divisor) T(divisor_of)(double divisor)
{
    const real by = (real)divisor;
    real_bits bits;

    memcpy(&bits, &by, sizeof bits);
    const bool exact = (bits & ~((mask)T(splat)(INFINITY))[0]) == 0 && isnormal(1 / by);
    return (T(divisor)){by, 1 / by, exact};
}

INLINE vec T(over)(vec v, T(divisor) divisor)
{
    return divisor.exact ? v * divisor.inverse : v / divisor.by;
}

#include "codelets/codecs/quantizer/vector_decode.inc"
#include "codelets/codecs/quantizer/vector_encode.inc"
#include "codelets/reduce/finite.inc"
#include "codelets/reduce/vector.inc"

#include "codelets/codecs/drive/vector.inc"
#include "codelets/codecs/sparse/kernels.inc"
#include "codelets/codecs/sparse/vector.inc"

#include "codelets/simd/kernels.inc"
