/* Option strings, such as "codec=1bit, op=mean". */
#ifndef GW_BASE_OPTIONS_H
#define GW_BASE_OPTIONS_H

#include "base/option_table.h"
#include "base/text.h"

/*
 * Applies `text`, which may be NULL, on top of `options`. A failure leaves them as they were.
 * For an allreduce, a tensor, a coding or a pipeline, the text may hold no option that the codec
 * has no use for.
 */
gw_status gw_options_parse(gw_options *options, const char *text, gw_scope scope);

/* gw_options_parse() for options that several codecs share, so without the check of their use. */
gw_status gw_options_parse_shared(gw_options *options, const char *text, gw_scope scope);

/* The bits of `given` for the options that only other codecs than `options->codec` take. */
uint64_t gw_options_unused(const gw_options *options);

/* Fails if gw_options_unused() gave any bit, saying that its option has no effect on `whom`. */
gw_status gw_options_refuse_unused(uint64_t unused, const char *whom);

/* Whether a text that was applied to `options` held `key`, even with its default value. */
bool gw_options_given(const gw_options *options, const char *key);

/* The defaults for an object made inside one with `outer`, which passes on its timeout and
 * transports. */
gw_options gw_options_inherit(const gw_options *outer);

/* Adds a "key=value" line for each option of `scope` on which ranks must agree. */
void gw_options_describe(const gw_options *options, gw_scope scope, gw_text *text);

/* The spelling of a choice, such as "4bit" for ("codec", GW_CODEC_4BIT); NULL past the last. */
const char *gw_options_choice(const char *key, int choice);

/* The choice that `word` spells, in any of the ways that an option string takes; else -1. */
int gw_options_find_choice(const char *key, const char *word);

/* Makes `name`, which must last, the spelling of the first codec that has none. One at a time. */
void gw_options_name_codec(gw_codec_id codec, const char *name);

/* The length of the tensor's rows; 0 unless `shape` gives it several. */
static inline size_t gw_options_columns(const gw_options *options)
{
    return options->shape.rows > 1 ? options->shape.columns : 0;
}

/* The path that `trace` stands for; NULL if it is off. */
const char *gw_options_trace(const gw_options *options);

/* `range`, or the codec's default for it. 0 stands for each block's largest magnitude. */
double gw_options_range(const gw_options *options);

#endif
