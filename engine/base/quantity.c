#include "base/quantity.h"

#include "base/array.h"
#include "base/text.h"

#include <ctype.h>
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define DIGITS "0123456789"

/* Units */

typedef enum unit_form {
    WHOLE_WORD,     /* takes no prefix */
    PREFIXED,       /* may follow a prefix */
    PREFIXED_CASED, /* likewise, but only its case tells bits from bytes */
    PREFIX_ALONE    /* is empty, and needs a prefix */
} unit_form;

typedef struct unit {
    gw_dimension dimension;
    unit_form form;
    double factor;
    const char *names[7];
} unit;

/* A rate has no bare form: bits and bytes are too easily confused. */
static const unit units[] = {
    {GW_PLAIN, WHOLE_WORD, 1, {""}},
    {GW_SHARE, WHOLE_WORD, 1, {""}},
    {GW_SHARE, WHOLE_WORD, 0.01, {"%"}},
    {GW_BYTES, PREFIXED, 1, {"", "B", "byte", "bytes"}},
    {GW_SECONDS, WHOLE_WORD, 1e-6, {"us", "\xc2\xb5s", "\xce\xbcs", "usec", "usecs"}},
    {GW_SECONDS, WHOLE_WORD, 1e-3, {"ms", "msec", "msecs", "millisecond", "milliseconds"}},
    {GW_SECONDS, WHOLE_WORD, 1, {"", "s", "sec", "secs", "second", "seconds"}},
    {GW_SECONDS, WHOLE_WORD, 60, {"m", "min", "mins", "minute", "minutes"}},
    {GW_SECONDS, WHOLE_WORD, 3600, {"h", "hr", "hrs", "hour", "hours"}},
    {GW_SECONDS, WHOLE_WORD, 86400, {"d", "day", "days"}},
    {GW_BYTES_PER_SECOND, PREFIX_ALONE, 0.125, {""}},
    {GW_BYTES_PER_SECOND,
     PREFIXED,
     0.125,
     {"bit", "bits", "bit/s", "bits/s", "bit/sec", "bits/sec"}},
    {GW_BYTES_PER_SECOND, PREFIXED_CASED, 0.125, {"b", "bps", "b/s", "b/sec", "bE"}},
    {GW_BYTES_PER_SECOND, PREFIXED, 1, {"byte/s", "bytes/s", "byte/sec", "bytes/sec"}},
    {GW_BYTES_PER_SECOND, PREFIXED_CASED, 1, {"Bps", "B/s", "B/sec"}},
};

static bool is_name_of(const unit *u, const char *word)
{
    for (size_t i = 0; i < GW_LENGTH(u->names) && u->names[i] != NULL; i++)
        if (u->form == PREFIXED_CASED ? strcmp(word, u->names[i]) == 0
                                      : gw_text_same(word, u->names[i]))
            return true;
    return false;
}

/* Moves past a prefix such as "M" or "Mi", and gives its factor; 1 if there is none. */
static double take_prefix(const char **word, gw_dimension dimension)
{
    static const char letters[] = "kKmMgGtT";
    const char *letter = **word != '\0' ? strchr(letters, **word) : NULL;
    if (letter == NULL)
        return 1;

    const bool marked = (*word)[1] == 'i' || (*word)[1] == 'I';
    const bool binary = marked || (dimension == GW_BYTES && (*word)[1] == '\0');
    double factor = 1;
    for (const char *l = letters; l <= letter; l += 2)
        factor *= binary ? 1024 : 1000;
    *word += 1 + marked;
    return factor;
}

/* 0 if `word` is no unit of the dimension. */
static double factor_of(const char *word, gw_dimension dimension)
{
    const char *rest = word;
    const double prefix = take_prefix(&rest, dimension);

    for (const unit *u = units; u < units + GW_LENGTH(units); u++) {
        if (u->dimension != dimension || (u->form == PREFIX_ALONE && rest == word))
            continue;
        if (is_name_of(u, u->form == WHOLE_WORD ? word : rest))
            return u->form == WHOLE_WORD ? u->factor : prefix * u->factor;
    }
    return 0;
}

bool gw_quantity_is_unit(const char *word, gw_dimension dimension)
{
    return word[0] != '\0' && factor_of(word, dimension) > 0;
}

/* Numbers */

static bool take_number(const char **at, double *number)
{
    char *end;
    *number = gw_text_to_number(*at, &end);

    /* strtod() also takes "nan", "inf" and hexadecimal. */
    const bool is_decimal = end > *at && strspn(*at, "+-.eE" DIGITS) >= (size_t)(end - *at);
    *at = end;
    return is_decimal;
}

/* Reads a number and the unit after it, which ends at the next digit. */
static bool take_term(const char **at, gw_dimension dimension, double *value, double *factor)
{
    gw_text word = {0};

    if (!take_number(at, value))
        return false;
    *at += strspn(*at, " ");
    const size_t length = strcspn(*at, DIGITS);
    gw_text_add(&word, "%.*s", (int)length, *at);
    *at += length;
    *factor = factor_of(word.chars, dimension);
    *value *= *factor;
    return *factor > 0;
}

/* "0:30:00", as Python and Slurm print a time. With one colon it could be hours or minutes. */
static bool parse_clock(const char *at, double *seconds)
{
    *seconds = 0;
    for (int place = 0; place < 3; place++) {
        double number;
        if (!isdigit((unsigned char)*at) || !take_number(&at, &number) ||
            (place > 0 && number >= 60) || *at++ != (place < 2 ? ':' : '\0'))
            return false;
        *seconds = 60 * *seconds + number;
    }
    return true;
}

/* "90s" or "1h30m". Of several terms each needs its unit: "1h30" could mean minutes or seconds. */
static bool parse_time(const char *text, double *seconds)
{
    const char *at = text;
    double term, factor, larger = INFINITY;

    if (strchr(text, ':') != NULL)
        return parse_clock(text, seconds);
    for (*seconds = 0; take_term(&at, GW_SECONDS, &term, &factor) && factor < larger;) {
        *seconds += term;
        if (*at == '\0')
            return isinf(larger) || !isdigit((unsigned char)at[-1]);
        larger = factor;
    }
    return false;
}

/* "0.01", "1%" or "1/100". */
static bool parse_share(const char *at, double *share)
{
    const char *slash = strchr(at, '/');
    double other;

    if (slash != NULL) {
        if (!take_number(&at, share) || at++ != slash || !take_number(&at, &other))
            return false;
        *share /= other;
    } else if (!take_term(&at, GW_SHARE, share, &other)) {
        return false;
    } else if (other != 1) {
        /* 7 * 0.01 is above 0.07, and a sparsifier would send one more value for it. */
        gw_text decimal = {0};
        gw_text_add(&decimal, "%.15g", *share);
        *share = gw_text_to_number(decimal.chars, NULL);
    }
    return *at == '\0';
}

static bool parse_any(const char *text, gw_dimension dimension, double *value)
{
    double factor;

    if (dimension == GW_SECONDS)
        return parse_time(text, value);
    if (dimension == GW_SHARE)
        return parse_share(text, value);
    if (!take_term(&text, dimension, value, &factor))
        return false;
    /* "1.1MiB" is a size, but "4.096" is a thousands separator or a unit left out. */
    if (dimension == GW_BYTES && factor > 1)
        *value = round(*value);
    return *text == '\0';
}

bool gw_quantity_parse(const char *text, gw_dimension dimension, double *value)
{
    gw_text plain = {0};
    double number;

    if (strlen(text) >= sizeof plain.chars)
        return false;
    /* As in Python, an underscore may stand between digits. */
    for (const char *c = text; *c != '\0'; c++)
        if (*c != '_' || c == text || !isdigit((unsigned char)c[-1]) ||
            !isdigit((unsigned char)c[1]))
            plain.chars[plain.length++] = *c;
    if (!parse_any(plain.chars, dimension, &number) || !isfinite(number))
        return false;
    *value = number;
    return true;
}

/* Shapes */

bool gw_dimensions_parse(const char *text, size_t *rows, size_t *columns)
{
    const char *at = text + strspn(text, "([ ");
    size_t first = 1, rest = 1;
    int dimensions = 0; /* from the first that is not 1 */

    do {
        char *end;
        const size_t length = strtoull(at, &end, 10);
        if (!isdigit((unsigned char)*at) || length == SIZE_MAX)
            return false;
        if (dimensions == 0)
            first = length;
        else if (__builtin_mul_overflow(rest, length, &rest))
            return false;
        dimensions += dimensions > 0 || length != 1;
        at = end + strspn(end, "xX*\xc3\x97, ");
        if (!isdigit((unsigned char)*at))
            at = end + strspn(end, ",)] ");
    } while (*at != '\0');

    *rows = dimensions > 1 && first > 0 ? first : 1;
    return !__builtin_mul_overflow(first / *rows, rest, columns) && rest <= SIZE_MAX / *rows;
}
