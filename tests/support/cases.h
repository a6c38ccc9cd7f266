/* Every algorithm, operation and codec that an allreduce takes, and what it should give. */
#ifndef GW_TESTS_SUPPORT_CASES_H
#define GW_TESTS_SUPPORT_CASES_H

#include "base/options.h"
#include "tests/support/testing.h"
#include "tests/support/values.h"

#define EIGHT_GPUS "topology='" SOURCE_DIR "/tests/topology/eight_gpus.xml'"

/* The quickest machine to load. */
#define SMALL_HOST "topology='pu:1'"

enum {
    ALGORITHMS = GW_ALGO_ONESHOT + 1, /* with auto */
    CODECS = GW_CODEC_32BIT + 1,      /* with none */
    /* Sum and mean with every codec, and max and min with none. */
    METHODS = ALGORITHMS * (2 * CODECS + 2)
};

typedef struct method {
    gw_algorithm algo;
    gw_reduction op;
    gw_codec_id codec;
} method;

static inline method method_at(int index)
{
    const int rest = index / ALGORITHMS;
    const gw_algorithm algo = (gw_algorithm)(index % ALGORITHMS);

    if (rest >= 2 * CODECS)
        return (method){algo, rest % 2 == 0 ? GW_REDUCE_MAX : GW_REDUCE_MIN, GW_CODEC_NONE};
    return (method){algo, rest % 2 == 0 ? GW_REDUCE_SUM : GW_REDUCE_MEAN, (gw_codec_id)(rest / 2)};
}

static inline gw_text method_options(method m)
{
    gw_text text = {0};
    gw_text_add(&text, "algo=%s op=%s codec=%s", gw_options_choice("algo", (int)m.algo),
                gw_options_choice("op", (int)m.op), gw_options_choice("codec", (int)m.codec));
    return text;
}

/* Small whole numbers, whose sums are exact in any order. */
static inline void draw_integers(gw_dtype type, void *values, size_t count, rng *r)
{
    for (size_t i = 0; i < count; i++)
        value_set(type, values, i, (double)rng_below(r, 201) - 100);
}

/* The reduction of value `i` of all ranks' inputs, rounded to the type. None may be NaN. */
static inline double reduced(gw_reduction op, gw_dtype type, void *const *in, int ranks, size_t i)
{
    double result = value_at(type, in[0], i);

    for (int rank = 1; rank < ranks; rank++) {
        const double value = value_at(type, in[rank], i);
        result = op == GW_REDUCE_MAX   ? fmax(result, value)
                 : op == GW_REDUCE_MIN ? fmin(result, value)
                                       : result + value;
    }
    if (op == GW_REDUCE_MEAN)
        result /= ranks;
    return type == GW_F32 ? (float)result : result;
}

#endif
