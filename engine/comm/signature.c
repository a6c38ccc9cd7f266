#include "comm/signature.h"

#include "base/hash.h"

#include <inttypes.h>
#include <string.h>

enum {
    TEXT_SHOWN = 200
};

gw_signature gw_signature_make(const char *call, const char *name)
{
    gw_signature signature = {.hash = gw_hash_text(0, call)};

    gw_text_add(&signature.lines, "the call=%s\n", call);
    if (name != NULL)
        gw_signature_add_text(&signature, "name", "\"", name);
    return signature;
}

void gw_signature_add_text(gw_signature *signature, const char *key, const char *quote,
                           const char *value)
{
    gw_text *lines = &signature->lines;
    const size_t from = lines->length;

    signature->hash = gw_hash_text(gw_hash_text(signature->hash, key), value);
    gw_text_add(lines, "%s=%s%.*s%s", key, quote, TEXT_SHOWN, value, quote);
    for (size_t i = from; i < lines->length; i++)
        if (lines->chars[i] == '\n')
            lines->chars[i] = ' ';
    if (strlen(value) > TEXT_SHOWN)
        gw_text_add(lines, "... (hash %016" PRIx64 ")", gw_hash_text(0, value));
    gw_text_add(lines, "\n");
}

void gw_signature_add(gw_signature *signature, const char *lines)
{
    signature->hash = gw_hash_text(signature->hash, lines);
    gw_text_add(&signature->lines, "%s", lines);
}

void gw_signature_add_number(gw_signature *signature, const char *key, uint64_t number)
{
    gw_text line = {0};
    gw_text_add(&line, "%s=%" PRIu64 "\n", key, number);
    gw_signature_add(signature, line.chars);
}

void gw_signature_add_options(gw_signature *signature, const gw_options *options, gw_scope scope)
{
    gw_text lines = {0};

    gw_options_describe(options, scope, &lines);
    gw_signature_add(signature, lines.chars);
}

static const char *next_line(const char *line)
{
    line += strcspn(line, "\n");
    return line + (*line == '\n');
}

gw_signature gw_signature_insert(const gw_signature *signature, const gw_signature *more)
{
    const char *lines = signature->lines.chars;
    const char *rest = next_line(lines);
    gw_signature made = *signature;

    if (strncmp(rest, "name=", 5) == 0)
        rest = next_line(rest);
    made.hash = gw_hash_number(made.hash, more->hash);
    made.lines = (gw_text){0};
    gw_text_add(&made.lines, "%.*s%s%s", (int)(rest - lines), lines, more->lines.chars, rest);
    return made;
}

/* Adds the value in the first of `lines`, if that has the key of `line`. */
static void add_value(gw_text *text, const char *lines, const char *line)
{
    const size_t key = strcspn(line, "=") + 1;

    if (*line != '\0' && *lines != '\0' && strncmp(lines, line, key) == 0 && line[key - 1] == '=')
        gw_text_add(text, "%.*s", (int)strcspn(lines + key, "\n"), lines + key);
    else
        gw_text_add(text, "none");
}

gw_difference gw_signature_compare(const gw_signature *first, const gw_signature *second)
{
    const char *a = first->lines.chars;
    const char *b = second->lines.chars;
    gw_difference difference = {0};

    while (*a != '\0' && strncmp(a, b, (size_t)(next_line(a) - a)) == 0) {
        b += next_line(a) - a;
        a = next_line(a);
    }
    /* If the rest of `a` comes later in `b`, the line that differs is one that only `b` has. */
    const char *line = strstr(b, a) != NULL ? b : a;
    gw_text_add(&difference.key, "%.*s", (int)strcspn(line, "="), line);
    if (*line == '\0')
        gw_text_add(&difference.key, "something too long to show");
    add_value(&difference.first, a, line);
    add_value(&difference.second, b, line);
    return difference;
}

gw_text gw_signature_title(const gw_signature *signature)
{
    const char *call = strchr(signature->lines.chars, '=') + 1;
    const char *next = strchr(call, '\n') + 1;
    gw_text title = {0};

    gw_text_add(&title, "%.*s", (int)(next - 1 - call), call);
    if (strncmp(next, "name=", 5) == 0)
        gw_text_add(&title, " %.*s", (int)strcspn(next + 5, "\n"), next + 5);
    return title;
}

gw_status gw_signature_blame(const gw_signature *signature, gw_status status)
{
    if (status == GW_OK)
        return GW_OK;
    return gw_fail(status, "%s: %s", gw_signature_title(signature).chars, gw_last_error());
}
