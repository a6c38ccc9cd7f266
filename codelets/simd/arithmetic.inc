/*
 * The arithmetic of one block, which every instruction set and the GPU share.
 *
 * Sums have a fixed shape, so that vectors of any width give the same bits: whole groups of GROUP
 * values go to SUM_LANES running sums, those are folded in halves, and the rest is added last.
 */
#include "codelets/simd/arithmetic.h"

typedef struct {
    real first, second;
    size_t below;
} T(sums);

typedef struct {
    real lo, hi;
} T(bounds);

typedef struct {
    real lo, hi;
    real top;       /* the highest level */
    real factor;    /* levels per unit */
    real step;      /* units per level */
    real threshold; /* of a single bit */
} T(grid);

INLINE real T(term_of)(sum_term term, real v, real mean)
{
    switch (term) {
    case TERM_NEGATIVE:
        return v < 0 ? v : 0;
    case TERM_NOT_NEGATIVE:
        return v < 0 ? 0 : v;
    case TERM_DISTANCE:
        return fabs(v - mean);
    case TERM_SQUARE:
        return v * v;
    default:
        return v;
    }
}

INLINE real T(fold)(real lanes[SUM_LANES])
{
    UNROLLED
    for (size_t half = SUM_LANES / 2; half > 0; half /= 2) {
        UNROLLED
        for (size_t i = 0; i < half; i++)
            lanes[i] += lanes[i + half];
    }
    return lanes[0];
}

/* Whether nothing has overflowed or vanished, nor will. False for NaN. */
INLINE bool T(is_ordinary)(block_rule rule, T(sums) sums)
{
    if (rule == RULE_RMS)
        return sums.first <= REAL_MAX && sums.first >= REAL_MIN * (real)0x1p24;
    if (rule == RULE_PEAK)
        return sums.first <= REAL_MAX / 16 && sums.first >= REAL_MIN * (real)0x1p32;
    return fabs(sums.first) <= REAL_MAX / 16 && sums.second <= REAL_MAX / 16;
}

/*
 * The radius whose outermost levels decode to about -peak and peak. The step is rounded up to so
 * few digits that all of the grid's arithmetic is exact, and so the middle level is exactly zero.
 */
INLINE real T(radius_covering)(int bits, real peak)
{
    if (bits == 8 * sizeof(real)) /* Values pass unchanged. */
        return peak;

    const real_bits dropped = ((real_bits)2 << bits) - 1;
    const real steps = (real)(((real_bits)1 << (bits - 1)) - 1);
    real step = peak / steps;
    real_bits digits;

    memcpy(&digits, &step, sizeof step);
    digits = (digits + dropped) & ~dropped;
    memcpy(&step, &digits, sizeof step);
    return (steps + (real)0.5) * step;
}

INLINE T(bounds) T(bounds_of)(const gw_quantizer *q, block_rule rule, T(sums) sums, size_t n)
{
    real centre = 0;
    real radius;

    if (rule == RULE_RMS) {
        radius = (real)q->range * sqrt(sums.first / (real)n);
    } else if (rule == RULE_PEAK) {
        radius = T(radius_covering)(q->bits, sums.first);
    } else if (rule == RULE_MEAN) {
        centre = sums.first / (real)n;
        radius = 2 * sums.second / (real)n;
    } else {
        const real low = sums.first / (real)GW_MAX(sums.below, 1);
        const real high = sums.second / (real)GW_MAX(n - sums.below, 1);
        centre = (low + high) / 2;
        radius = 2 * (high - centre);
    }
    return (T(bounds)){centre - radius, centre + radius};
}

/* Whether the step between levels could be subnormal, and so lose its digits. */
INLINE bool T(is_tiny)(int bits, T(bounds) bounds)
{
    return bits > 1 && bounds.hi > 0 && bounds.hi < REAL_MIN * (real)0x1p32;
}

INLINE T(grid) T(grid_of)(const gw_quantizer *q, int bits, T(bounds) bounds)
{
    const real top = (real)(UINT64_MAX >> (64 - bits));
    const real levels = bits == 1 ? 2 : top;
    const real span = bounds.hi - bounds.lo;

    return (T(grid)){
        .lo = bounds.lo,
        .hi = bounds.hi,
        .top = top,
        .factor = bits > 1 && span > 0 ? levels / span : 0,
        .step = span / levels,
        .threshold = q->mean_threshold ? bounds.hi / 2 + bounds.lo / 2 : 0,
    };
}

INLINE uint32_t T(level_of)(const T(grid) * grid, int bits, real v)
{
    if (bits == 1)
        return v >= grid->threshold;
    if (v <= grid->lo)
        return 0;
    return (uint32_t)(v >= grid->hi ? grid->top : (v - grid->lo) * grid->factor);
}

INLINE real T(value_of)(const T(grid) * grid, uint32_t level)
{
    return ((real)level + (real)0.5) * grid->step + grid->lo;
}

INLINE real T(combine)(gw_op op, real a, real b)
{
    if (op == GW_OP_SUM)
        return a + b;
    return (op == GW_OP_MAX ? a > b : a < b) || isnan(a) ? a : b;
}

/* NaN stays NaN. */
INLINE real T(saturate)(real x)
{
    return isinf(x) ? copysign(REAL_MAX, x) : x;
}

/* A value in a code, which need not be aligned. */
INLINE real T(wire_value)(const void *values, size_t i)
{
    real x;
    memcpy(&x, (const char *)values + i * sizeof x, sizeof x);
    return x;
}

INLINE void T(put_wire_value)(void *values, size_t i, real x)
{
    memcpy((char *)values + i * sizeof x, &x, sizeof x);
}

INLINE void T(deliver)(const gw_sink *sink, size_t i, real x)
{
    const real *base = (const real *)sink->base;
    ((real *)sink->out)[i] = base != NULL ? (base[i] + x) / (real)sink->divisor : x;
}

/* The sink for the values from `first` on. */
INLINE gw_sink T(sink_from)(const gw_sink *sink, size_t first)
{
    gw_sink rest = *sink;
    rest.out = (real *)sink->out + first;
    if (sink->base != NULL)
        rest.base = (const real *)sink->base + first;
    return rest;
}
