/* The codecs under test: the built-in ones, the example's, and one more of the tests' own. */
#ifndef GW_TESTS_CODELETS_CODECS_REGISTERED_H
#define GW_TESTS_CODELETS_CODECS_REGISTERED_H

#include "base/options.h"
#include "tests/support/testing.h"
#include "tests/support/values.h"

#include <gradweave/codec.h>

/* Keeps the top byte and a half of each float. Unlike the example's, it is gathered and biased. */
extern const gw_codec_definition clipped;

/* A group set-up. A codec that is added to it meets every test. */
int register_codecs(void **state);

/* Both give names, and then NULL. */

static inline const char *lossy_codec(int number)
{
    return gw_options_choice("codec", GW_CODEC_NONE + 1 + number);
}

static inline const char *fixed_algorithm(int number)
{
    return gw_options_choice("algo", GW_ALGO_AUTO + 1 + number);
}

gw_text text_of(const char *format, ...) GW_PRINTF(1, 2);

/* Of an allreduce and its topology. */
gw_options options_from(const char *text);

void draw_normal(gw_dtype type, void *values, size_t count, rng *r);

#endif
