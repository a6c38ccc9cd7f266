#include "comm/signature.h"

#include "base/hash.h"

#include <inttypes.h>
#include <string.h>

enum {
    NAME_SHOWN = 200
};

gw_signature gw_signature_make(const char *call, const char *name)
{
    gw_signature signature = {.hash = gw_hash_text(0, call)};

    gw_text_add(&signature.lines, "the call=%s\n", call);
    if (name == NULL)
        return signature;

    /* The hash takes the whole name; the line takes what can be shown of it. */
    signature.hash = gw_hash_text(signature.hash, name);
    const size_t from = signature.lines.length;
    gw_text_add(&signature.lines, "name=\"%.*s\"", NAME_SHOWN, name);
    for (size_t i = from; i < signature.lines.length; i++)
        if (signature.lines.chars[i] == '\n')
            signature.lines.chars[i] = ' ';
    if (strlen(name) > NAME_SHOWN)
        gw_text_add(&signature.lines, "... (hash %016" PRIx64 ")", signature.hash);
    gw_text_add(&signature.lines, "\n");
    return signature;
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

static void add_value(gw_text *text, const char *line)
{
    const char *value = line + strcspn(line, "=\n");
    if (*value == '=')
        gw_text_add(text, "%.*s", (int)strcspn(value + 1, "\n"), value + 1);
    else
        gw_text_add(text, "none");
}

gw_difference gw_signature_compare(const gw_signature *first, const gw_signature *second)
{
    const char *a = first->lines.chars;
    const char *b = second->lines.chars;
    gw_difference difference = {0};
    size_t line = 0;

    for (size_t i = 0; a[i] == b[i] && a[i] != '\0'; i++)
        if (a[i] == '\n')
            line = i + 1;
    const char *key = a[line] != '\0' ? a + line : b + line;
    if (*key == '\0')
        key = "name"; /* the only thing that the lines may not show in full */
    gw_text_add(&difference.key, "%.*s", (int)strcspn(key, "="), key);
    add_value(&difference.first, a + line);
    add_value(&difference.second, b + line);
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
