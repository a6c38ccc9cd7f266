/* Arrays of any integer type, seen as their bits, and what reducing them must give. */
#ifndef GW_TESTS_INTEGERS_H
#define GW_TESTS_INTEGERS_H

#include "tests/support/testing.h"
#include "tests/support/values.h"

#include <gradweave/graph.h>

#include <stdbool.h>

typedef struct integer_type {
    gw_dtype type;
    size_t size;
    bool is_signed;
} integer_type;

static const integer_type INTEGER_TYPES[] = {{GW_I8, 1, true},  {GW_U8, 1, false},
                                             {GW_I32, 4, true}, {GW_U32, 4, false},
                                             {GW_I64, 8, true}, {GW_U64, 8, false}};

static const char *const OP_NAMES[] = {
    [GW_OP_SUM] = "sum", [GW_OP_MAX] = "max", [GW_OP_MIN] = "min"};

static inline uint64_t top_bit(integer_type t)
{
    return (uint64_t)1 << (8 * t.size - 1);
}

/* Any bits. Half of the values are next to zero or to an end of the signed or unsigned range. */
static inline void *integers_draw(integer_type t, size_t count, uint32_t seed)
{
    char *values = must_allocate(count, t.size);
    rng r = rng_seeded(seed);

    for (size_t i = 0; i < count; i++) {
        uint64_t bits = (uint64_t)jrand48(r.state) << 32;
        bits |= (uint32_t)jrand48(r.state);
        if (bits >> 32 & 1)
            bits = (bits & top_bit(t)) + bits % 4 - 2;
        memcpy(values + i * t.size, &bits, t.size);
    }
    return values;
}

/* total = total op term */
static inline void integers_fold(integer_type t, gw_op op, size_t count, void *total,
                                 const void *term)
{
    const uint64_t bias = t.is_signed ? top_bit(t) : 0;

    for (size_t at = 0; at < count * t.size; at += t.size) {
        uint64_t a = 0;
        uint64_t b = 0;
        memcpy(&a, (char *)total + at, t.size);
        memcpy(&b, (const char *)term + at, t.size);
        if (op == GW_OP_SUM)
            a += b;
        else if (((b ^ bias) > (a ^ bias)) == (op == GW_OP_MAX))
            a = b;
        memcpy((char *)total + at, &a, t.size);
    }
}

/* The reduction of what integers_draw() gives for the seeds below `ranks`. */
static inline void *integers_total(integer_type t, gw_op op, size_t count, int ranks)
{
    void *total = integers_draw(t, count, 0);

    for (int rank = 1; rank < ranks; rank++) {
        void *term = integers_draw(t, count, rank);
        integers_fold(t, op, count, total, term);
        free(term);
    }
    return total;
}

#endif
