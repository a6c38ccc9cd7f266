#include "base/options.h"

#include "base/array.h"
#include "base/spelling.h"

#include <ctype.h>
#include <limits.h>
#include <math.h>
#include <stdatomic.h>
#include <string.h>

enum {
    WORD_SIZE = GW_OPTION_TEXT_SIZE
};

_Static_assert(sizeof(gw_codec_id) == sizeof(int), "choices are stored as int");

/* Only ever added to, so parsing needs no lock. The last stays NULL. */
static const char *_Atomic registered_codecs[GW_MOST_CODECS - GW_CODEC_REGISTERED + 1];

void gw_options_name_codec(gw_codec_id codec, const char *name)
{
    registered_codecs[codec - GW_CODEC_REGISTERED] = name;
}

/* The spelling of one of the option's choices; NULL just past the last. */
static const char *choice_of(const gw_option *option, int choice)
{
    if (option->offset == offsetof(gw_options, codec) && choice >= GW_CODEC_REGISTERED)
        return registered_codecs[choice - GW_CODEC_REGISTERED];
    return option->choices[choice];
}

/* Scanning */

/* The length of the blank at `at`. Pasted text brings no-break spaces and byte-order marks. */
static size_t blank_at(const char *at)
{
    static const char *const blanks[] = {" ", "\t", "\xc2\xa0", "\xe2\x80\xaf", "\xef\xbb\xbf"};
    for (size_t i = 0; i < GW_LENGTH(blanks); i++)
        if (at[0] == blanks[i][0] && strncmp(at, blanks[i], strlen(blanks[i])) == 0)
            return strlen(blanks[i]);
    return 0;
}

static size_t separator_at(const char *at)
{
    return *at != '\0' && strchr(",;\r\n", *at) != NULL ? 1 : blank_at(at);
}

static const char *skip(const char *at, size_t (*length_at)(const char *))
{
    for (size_t length; (length = length_at(at)) != 0;)
        at += length;
    return at;
}

static bool is_quote(char c)
{
    return c == '"' || c == '\'';
}

/* Copies the word at `at`, without its quotes if it has any, and returns what follows it. */
static const char *take_word(const char *at, char word[WORD_SIZE])
{
    const char *closing = is_quote(*at) ? strchr(at + 1, *at) : NULL;
    const char *first = closing != NULL ? at + 1 : at;
    const char *end = closing != NULL ? closing : at;

    while (closing == NULL && *end != '\0' && *end != '=' && separator_at(end) == 0)
        end++;
    const size_t length = GW_MIN((size_t)(end - first), WORD_SIZE - 1);
    memcpy(word, first, length);
    word[length] = '\0';
    return closing != NULL ? closing + 1 : end;
}

/* Keys */

static const gw_option *find_option(const char *key)
{
    for (const gw_option *option = gw_option_table; option->key != NULL; option++)
        if (gw_text_same(key, option->key))
            return option;
    return NULL;
}

bool gw_options_given(const gw_options *options, const char *key)
{
    const gw_option *option = find_option(key);
    return option != NULL && (options->given & gw_option_bit(option)) != 0;
}

gw_options gw_options_inherit(const gw_options *outer)
{
    gw_options options = gw_options_default();

    options.timeout = outer->timeout;
    options.transport = outer->transport;
    options.gpu_transport = outer->gpu_transport;
    options.given = outer->given & gw_option_bit(find_option("timeout"));
    return options;
}

static gw_status unknown_key(const char *key)
{
    const char *nearest = "";
    int least = INT_MAX;

    for (const gw_option *option = gw_option_table; option->key != NULL; option++) {
        for (size_t i = 0; option->choices != NULL && option->choices[i] != NULL; i++)
            if (gw_text_same(key, option->choices[i]))
                return gw_fail(GW_ERR_OPTION, "unknown option \"%s\"; did you mean \"%s=%s\"?", key,
                               option->key, option->choices[i]);
        const int distance = gw_text_distance(key, option->key);
        if (distance < least) {
            least = distance;
            nearest = option->key;
        }
    }
    return gw_fail(GW_ERR_OPTION, "unknown option \"%.64s\"; the nearest is \"%s\"", key, nearest);
}

static gw_text name_scopes(unsigned scopes)
{
    static const struct {
        gw_scope scope;
        const char *name;
    } names[] = {
        {GW_SCOPE_ALLREDUCE, "an allreduce"},
        {GW_SCOPE_ENGINE, "an engine"},
        {GW_SCOPE_SYNC, "a sync"},
        {GW_SCOPE_TENSOR, "a tensor"},
        {GW_SCOPE_TOPOLOGY, "a topology"},
        {GW_SCOPE_CODING, "a coding"},
        {GW_SCOPE_PLAN, "a plan"},
        {GW_SCOPE_BARRIER, "a barrier"},
        {GW_SCOPE_TABLE, "a table"},
        {GW_SCOPE_PIPELINE, "a pipeline"},
        {GW_SCOPE_MOVE, "a collective that only moves data"},
    };
    gw_text text = {0};

    for (size_t i = 0; i < GW_LENGTH(names); i++) {
        if (!(scopes & names[i].scope))
            continue;
        scopes &= ~(unsigned)names[i].scope;
        const char *joint = scopes != 0 ? ", " : " or ";
        gw_text_add(&text, "%s%s", text.length > 0 ? joint : "", names[i].name);
    }
    return text;
}

/* Values */

/* An exact name comes first, so that a registered codec may be called "float16". */
static int find_choice(const gw_option *option, const char *word)
{
    for (int i = 0; choice_of(option, i) != NULL; i++)
        if (gw_text_same(word, choice_of(option, i)))
            return i;
    for (int i = 0; option->choices[i] != NULL; i++)
        if (gw_spelling_means(word, option->choices[i]))
            return i;
    return -1;
}

static gw_status set_choice(const gw_option *option, const char *value, void *field)
{
    const int choice = find_choice(option, value);
    gw_text known = {0};

    if (choice >= 0) {
        memcpy(field, &choice, sizeof choice);
        return GW_OK;
    }
    for (int i = 0; choice_of(option, i) != NULL; i++)
        gw_text_add(&known, "%s%s", i > 0 ? ", " : "", choice_of(option, i));
    return gw_fail(GW_ERR_OPTION, "%s=%.64s is not valid; %s is one of %s", option->key, value,
                   option->key, known.chars);
}

static gw_status set_switch(const gw_option *option, const char *value, bool *field)
{
    *field = gw_spelling_means(value, "on");
    if (*field || gw_spelling_means(value, "off"))
        return GW_OK;
    return gw_fail(GW_ERR_OPTION, "%s=%.64s is not valid; %s is on or off", option->key, value,
                   option->key);
}

static gw_status refuse_value(const gw_option *option, const char *value)
{
    return gw_fail(GW_ERR_OPTION, "%s=%.64s is not valid; %s is %s", option->key, value,
                   option->key, option->expected);
}

/* `next` is what follows the value and a comma. */
static gw_status set_shape(const gw_option *option, const char *value, const char *next,
                           gw_tensor_shape *field)
{
    if (isdigit((unsigned char)*next))
        return gw_fail(GW_ERR_OPTION, "commas separate options, so write a shape as 768x3072");
    *field = (gw_tensor_shape){.hint = *value == '~'};
    value += field->hint;
    if (gw_text_same(value, "none") || gw_dimensions_parse(value, &field->rows, &field->columns))
        return GW_OK;
    return refuse_value(option, value);
}

static gw_status set_number(const gw_option *option, const char *value, void *field)
{
    double number = 0;

    if (option->limit && gw_spelling_means(value, "inf")) {
        number = option->most;
    } else if (option->optional && gw_spelling_means(value, "inf")) {
        number = 0;
    } else if (!option->automatic || !gw_spelling_means(value, "auto")) {
        const bool parsed = gw_quantity_parse(value, option->dimension, &number);
        if (!parsed || number < option->least || number > option->most ||
            (option->kind == GW_OPTION_WHOLE && number != floor(number)))
            return refuse_value(option, value);
    }
    if (option->kind == GW_OPTION_WHOLE)
        *(size_t *)field = (size_t)number;
    else
        *(double *)field = number;
    return GW_OK;
}

/* Reads the value at `*at` into `options`, and moves past it. */
static gw_status take_value(const gw_option *option, const char **at, gw_options *options)
{
    char value[2 * WORD_SIZE];
    char next[WORD_SIZE];
    void *field = (char *)options + option->offset;

    if (is_quote(**at) && strchr(*at + 1, **at) == NULL)
        return gw_fail(GW_ERR_OPTION, "the value of option \"%s\" has no closing quote",
                       option->key);
    *at = take_word(*at, value);
    if (option->kind == GW_OPTION_TEXT && value[0] != '\0' && **at == '=')
        return gw_fail(GW_ERR_OPTION,
                       "option \"%s\" has no value, or one with \"=\" that needs quotes",
                       option->key);
    if (value[0] == '\0' || *skip(*at, blank_at) == '=')
        return gw_fail(GW_ERR_OPTION, "option \"%s\" has no value", option->key);
    if (strlen(value) == WORD_SIZE - 1)
        return gw_fail(GW_ERR_OPTION, "the value of option \"%s\" is too long", option->key);
    if (option->kind == GW_OPTION_TEXT) {
        memcpy(field, value, strlen(value) + 1);
        return GW_OK;
    }
    if (option->kind == GW_OPTION_CHOICE)
        return set_choice(option, value, field);
    if (option->kind == GW_OPTION_SWITCH)
        return set_switch(option, value, field);
    if (option->kind == GW_OPTION_SHAPE)
        return set_shape(option, value, **at == ',' ? skip(*at + 1, blank_at) : "", field);

    if (**at == ',' && isdigit((unsigned char)(*at)[1])) {
        take_word(*at + 1, next);
        return gw_fail(
            GW_ERR_OPTION,
            "%s=%.64s,%.64s has a comma in its number; commas separate options, so write a "
            "decimal point and no thousands separator",
            option->key, value, next);
    }
    /* In "30 s" the blank separates nothing. */
    const char *after = take_word(skip(*at, blank_at), next);
    if (isdigit((unsigned char)value[strlen(value) - 1]) &&
        gw_quantity_is_unit(next, option->dimension)) {
        memcpy(value + strlen(value), next, strlen(next) + 1);
        *at = after;
    }
    return set_number(option, value, field);
}

gw_status gw_options_parse_shared(gw_options *options, const char *text, gw_scope scope)
{
    gw_options parsed = *options;
    const char *at = text != NULL ? text : "";

    while (*(at = skip(at, separator_at)) != '\0') {
        char key[WORD_SIZE];
        at = skip(take_word(at, key), blank_at);
        if (key[0] == '\0')
            return gw_fail(GW_ERR_OPTION, "an option has no name before \"%.32s\"", at);

        const gw_option *option = find_option(key);
        if (option == NULL)
            return unknown_key(key);
        if (!(option->scopes & scope))
            return gw_fail(GW_ERR_OPTION, "option \"%s\" applies to %s, not to %s", option->key,
                           name_scopes(option->scopes).chars, name_scopes(scope).chars);
        if (*at != '=')
            return gw_fail(GW_ERR_OPTION, "option \"%s\" has no value; write %s=VALUE", option->key,
                           option->key);

        at = skip(at + 1, blank_at);
        GW_TRY(take_value(option, &at, &parsed));
        parsed.given |= gw_option_bit(option);
    }
    *options = parsed;
    return GW_OK;
}

gw_status gw_options_parse(gw_options *options, const char *text, gw_scope scope)
{
    const bool has_one_codec = scope == GW_SCOPE_ALLREDUCE || scope == GW_SCOPE_TENSOR ||
                               scope == GW_SCOPE_CODING || scope == GW_SCOPE_PIPELINE;
    gw_options parsed = *options;
    gw_text codec = {0};

    /* What a tensor inherits may be meant for other tensors, so only this text counts. */
    parsed.given = 0;
    GW_TRY(gw_options_parse_shared(&parsed, text, scope));
    const uint64_t unused = has_one_codec ? gw_options_unused(&parsed) : 0;
    if (unused != 0) {
        gw_text_add(&codec, "codec=%s", gw_options_choice("codec", (int)parsed.codec));
        return gw_options_refuse_unused(unused, codec.chars);
    }
    parsed.given |= options->given;
    *options = parsed;
    return GW_OK;
}

/* Describing */

double gw_options_range(const gw_options *options)
{
    /* At 2 bits, a range of 4 would decode a constant block to zero for ever. */
    const double standard = options->codec == GW_CODEC_2BIT ? 2 : 0;
    return options->range > 0 ? options->range : standard;
}

const char *gw_options_trace(const gw_options *options)
{
    const char *value = options->trace;

    if (strpbrk(value, "./") != NULL)
        return value;
    if (value[0] == '\0' || gw_spelling_means(value, "off"))
        return NULL;
    return gw_spelling_means(value, "on") ? "gradweave-trace.json" : value;
}

const char *gw_options_choice(const char *key, int choice)
{
    return choice_of(find_option(key), choice);
}

int gw_options_find_choice(const char *key, const char *word)
{
    return find_choice(find_option(key), word);
}

static void add_shape(gw_tensor_shape shape, gw_text *text)
{
    if (shape.rows > 0)
        gw_text_add(text, "%s%zux%zu", shape.hint ? "~" : "", shape.rows, shape.columns);
    else
        gw_text_add(text, "none");
}

static void add_value(const gw_options *options, const gw_option *option, gw_text *text)
{
    const void *field = (const char *)options + option->offset;
    const bool is_real = option->kind == GW_OPTION_REAL;

    if (option->automatic && (is_real ? *(const double *)field == 0 : *(const size_t *)field == 0))
        gw_text_add(text, "auto");
    else if (option->optional && *(const size_t *)field == 0)
        gw_text_add(text, "none");
    else if (option->kind == GW_OPTION_CHOICE)
        gw_text_add(text, "%s", choice_of(option, *(const int *)field));
    else if (option->kind == GW_OPTION_SWITCH)
        gw_text_add(text, "%s", *(const bool *)field ? "on" : "off");
    else if (option->kind == GW_OPTION_TEXT)
        gw_text_add(text, "%s", (const char *)field);
    else if (option->kind == GW_OPTION_SHAPE)
        add_shape(*(const gw_tensor_shape *)field, text);
    else if (is_real)
        gw_text_add(text, "%.15g", *(const double *)field);
    else
        gw_text_add(text, "%zu", *(const size_t *)field);
}

void gw_options_describe(const gw_options *options, gw_scope scope, gw_text *text)
{
    gw_options resolved = *options;
    const char *trace = gw_options_trace(options) != NULL ? "on" : "off"; /* Paths may differ. */

    resolved.range = gw_options_range(options);
    if (options->shape.hint)
        resolved.shape = (gw_tensor_shape){0};
    memcpy(resolved.trace, trace, strlen(trace) + 1);
    for (const gw_option *option = gw_option_table; option->key != NULL; option++) {
        if (option->local || !(option->scopes & scope))
            continue;
        gw_text_add(text, "%s=", option->key);
        add_value(&resolved, option, text);
        gw_text_add(text, "\n");
    }
}

gw_status gw_option_get(const char *options, const char *key, char *value, size_t capacity)
{
    if (key == NULL || value == NULL)
        return gw_fail(GW_ERR_ARGUMENT, "%s is NULL", key == NULL ? "key" : "value");
    const gw_option *option = find_option(key);
    if (option == NULL)
        return unknown_key(key);
    gw_options parsed = gw_options_default();
    gw_text text = {0};

    GW_TRY(gw_options_parse_shared(&parsed, options, GW_SCOPE_ANY));
    if (parsed.given & gw_option_bit(option))
        add_value(&parsed, option, &text);
    if (text.length >= capacity)
        return gw_fail(GW_ERR_ARGUMENT, "the value of \"%s\" needs %zu bytes, not %zu", option->key,
                       text.length + 1, capacity);
    memcpy(value, text.chars, text.length + 1);
    return GW_OK;
}
