/* Runs a file's tests once for each instruction set and type, which they find in `under_test`. */
#ifndef GW_TESTS_CODELETS_SETS_H
#define GW_TESTS_CODELETS_SETS_H

#include "codelets/simd/isa.h"
#include "tests/support/testing.h"
#include "tests/support/values.h"

#include <float.h>

static struct {
    const gw_kernels *kernels;
    gw_dtype type;
    size_t size;
    double largest, epsilon;
    int max_exponent;
} under_test;

static inline bool choose_set(int number)
{
    const gw_isa *isa = gw_isa_supported(number / 2);
    const bool single = number % 2 == 0;

    if (isa == NULL)
        return false;
    under_test.type = single ? GW_F32 : GW_F64;
    under_test.kernels = gw_isa_kernels(isa, under_test.type);
    under_test.size = value_size(under_test.type);
    under_test.largest = single ? FLT_MAX : DBL_MAX;
    under_test.epsilon = single ? FLT_EPSILON : DBL_EPSILON;
    under_test.max_exponent = single ? FLT_MAX_EXP : DBL_MAX_EXP;
    print_message("%s, f%zu\n", isa->name, 8 * under_test.size);
    return true;
}

static inline double get(const void *values, size_t i)
{
    return value_at(under_test.type, values, i);
}

static inline void set(void *values, size_t i, double value)
{
    value_set(under_test.type, values, i, value);
}

static inline void *filled(size_t count, double value)
{
    void *values = values_new(under_test.type, count);
    for (size_t i = 0; i < count; i++)
        set(values, i, value);
    return values;
}

static inline void *normal_values(size_t count, uint32_t seed)
{
    rng r = rng_seeded(seed);
    void *values = values_new(under_test.type, count);
    for (size_t i = 0; i < count; i++)
        set(values, i, rng_normal(&r));
    return values;
}

#define assert_near(got, expected, tolerance)                                            \
    do {                                                                                 \
        if (!(fabs((got) - (expected)) <= (tolerance)))                                  \
            fail_msg("%s is %.17g, not %.17g", #got, (double)(got), (double)(expected)); \
    } while (0)

#endif
