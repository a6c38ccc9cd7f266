/* Text built up in a fixed array, and numbers read and written alike in every locale. */
#ifndef GW_BASE_TEXT_H
#define GW_BASE_TEXT_H

#include "base/error.h"

#include <stdbool.h>

/* Zeroed, it is empty. What does not fit is cut off. */
typedef struct gw_text {
    size_t length;
    char chars[GW_ERROR_SIZE];
} gw_text;

void gw_text_add(gw_text *text, const char *format, ...) GW_PRINTF(2, 3);

/* Copies `text` with each byte that is not UTF-8 spelled \xHH, so up to four times as long. */
void gw_text_to_utf8(const char *text, char *valid);

/* strtod() in the C locale. */
double gw_text_to_number(const char *text, char **end);

/* Equality that ignores ASCII case; strcasecmp() would follow a Turkish locale. */
bool gw_text_same(const char *a, const char *b);

/* How many insertions, deletions, changes and swaps turn `a` into `b`, ignoring case. */
int gw_text_distance(const char *a, const char *b);

#endif
