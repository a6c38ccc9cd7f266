#include "base/text.h"

#include "base/array.h"

#include <ctype.h>
#include <locale.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static locale_t c_locale;

static void make_c_locale(void)
{
    c_locale = newlocale(LC_ALL_MASK, "C", (locale_t)0);
}

static locale_t get_c_locale(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_c_locale);
    return c_locale;
}

void gw_text_add(gw_text *text, const char *format, ...)
{
    const locale_t previous = uselocale(get_c_locale());
    const size_t room = sizeof text->chars - text->length;
    va_list arguments;

    va_start(arguments, format);
    const int written = vsnprintf(text->chars + text->length, room, format, arguments);
    va_end(arguments);
    uselocale(previous);
    if (written > 0)
        text->length += GW_MIN((size_t)written, room - 1);
}

/* The bytes of the character at `text`; 0 if they are not UTF-8. */
static size_t character_length(const char *text)
{
    static const uint32_t least[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    const unsigned char *bytes = (const unsigned char *)text;

    if (bytes[0] < 0x80)
        return 1;
    const size_t length = (size_t)__builtin_clz(~((uint32_t)bytes[0] << 24));
    if (length < 2 || length > 4)
        return 0;

    uint32_t code = bytes[0] & 0x7fU >> length;
    for (size_t i = 1; i < length; i++) {
        if (bytes[i] >> 6 != 2)
            return 0;
        code = code << 6 | (bytes[i] & 0x3fU);
    }
    const bool is_surrogate = code >> 11 == 0xd800 >> 11;
    return code >= least[length] && code <= 0x10ffff && !is_surrogate ? length : 0;
}

void gw_text_to_utf8(const char *text, char *valid)
{
    for (size_t length; *text != '\0'; text += GW_MAX(length, 1)) {
        length = character_length(text);
        valid = length > 0 ? mempcpy(valid, text, length)
                           : valid + snprintf(valid, 5, "\\x%02X", (unsigned char)*text);
    }
    *valid = '\0';
}

double gw_text_to_number(const char *text, char **end)
{
    return strtod_l(text, end, get_c_locale());
}

bool gw_text_same(const char *a, const char *b)
{
    return strcasecmp_l(a, b, get_c_locale()) == 0;
}

static int lower(char c)
{
    return tolower_l((unsigned char)c, get_c_locale());
}

int gw_text_distance(const char *a, const char *b)
{
    enum {
        LONGEST = 32
    };
    const int rows = (int)strnlen(a, LONGEST);
    const int columns = (int)strnlen(b, LONGEST);
    int cost[LONGEST + 1][LONGEST + 1] = {{0}};

    for (int i = 0; i <= rows; i++) {
        for (int j = 0; j <= columns; j++) {
            int best = i + j;
            if (i > 0 && j > 0) {
                best = GW_MIN(cost[i - 1][j], cost[i][j - 1]) + 1;
                best = GW_MIN(best, cost[i - 1][j - 1] + (lower(a[i - 1]) != lower(b[j - 1])));
            }
            if (i > 1 && j > 1 && lower(a[i - 1]) == lower(b[j - 2]) &&
                lower(a[i - 2]) == lower(b[j - 1]))
                best = GW_MIN(best, cost[i - 2][j - 2] + 1);
            cost[i][j] = best;
        }
    }
    return cost[rows][columns];
}
