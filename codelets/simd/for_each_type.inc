/*
 * Instantiates the file named by KERNELS for f32 and for f64.
 *
 * A template sees the type `real`, its limits, and T(), which gives a name the type's suffix.
 * DOWN and UP are powers of two that bring the type's largest and smallest values to where their
 * squares can be summed.
 */
#include <float.h>

#define real float
#define real_mask int32_t
#define real_bits uint32_t
#define T(name) name##_f32
#define REAL_TYPE GW_F32
#define REAL_MAX FLT_MAX
#define REAL_MIN FLT_MIN
#define DOWN 0x1p-96F
#define UP 0x1p96F
#include KERNELS
#undef real
#undef real_mask
#undef real_bits
#undef T
#undef REAL_TYPE
#undef REAL_MAX
#undef REAL_MIN
#undef DOWN
#undef UP

#define real double
#define real_mask int64_t
#define real_bits uint64_t
#define T(name) name##_f64
#define REAL_TYPE GW_F64
#define REAL_MAX DBL_MAX
#define REAL_MIN DBL_MIN
#define DOWN 0x1p-768
#define UP 0x1p768
#include KERNELS
