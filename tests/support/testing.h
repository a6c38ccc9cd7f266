/* What every test includes: cmocka, checks of statuses, and seeded random numbers. */
#ifndef GW_TESTS_TESTING_H
#define GW_TESTS_TESTING_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <gradweave/core.h>

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define LENGTH(array) (sizeof(array) / sizeof((array)[0]))

#define assert_ok(call) check_status((call), GW_OK, "", __FILE__, __LINE__)

/* The call must return `status`, and the error's text contain `words`. */
#define assert_fails(call, status, words) check_status((call), status, words, __FILE__, __LINE__)

static inline void check_status(gw_status got, gw_status expected, const char *words,
                                const char *file, int line)
{
    if (got == expected && strstr(gw_last_error(), words) != NULL)
        return;
    print_error("status %d (%s), expected %d with \"%s\"\n", (int)got, gw_last_error(),
                (int)expected, words);
    _fail(file, line);
    abort();
}

/* For sweeps over codecs: `block`, such as "block=32", if the codec of `options` takes it. */
static inline const char *if_blocked(const char *options, const char *block)
{
    static const char *const others[] = {"codec=none", "codec=topk", "codec=randk", "codec=fp16",
                                         "codec=bf16"};
    int blocked = strstr(options, "codec=") != NULL;

    for (size_t i = 0; i < LENGTH(others); i++)
        blocked &= strstr(options, others[i]) == NULL;
    return blocked ? block : "";
}

typedef struct rng {
    unsigned short state[3];
} rng;

static inline rng rng_seeded(uint32_t seed)
{
    const uint32_t mixed = seed * 2654435761U;
    return (rng){{0x330e, (unsigned short)mixed, (unsigned short)(mixed >> 16)}};
}

/* In [0, 1). */
static inline double rng_uniform(rng *r)
{
    return erand48(r->state);
}

static inline size_t rng_below(rng *r, size_t limit)
{
    return (size_t)(rng_uniform(r) * (double)limit);
}

static inline double rng_normal(rng *r)
{
    const double radius = sqrt(-2 * log(1 - rng_uniform(r)));
    return radius * cos(2 * M_PI * rng_uniform(r));
}

#endif
