/* A catalog's entries and metadata. */
#include "checkpoint/safetensors.h"
#include "base/dtype.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool gw_entry_measure(gw_entry *entry)
{
    uint64_t count;
    return !__builtin_mul_overflow(entry->shape.rows, entry->shape.columns, &count) &&
           !__builtin_mul_overflow(count, gw_dtype_size(entry->shape.element), &entry->bytes);
}

void gw_catalog_free(gw_catalog *catalog)
{
    json_decref(catalog->metadata);
    json_decref(catalog->places);
    free(catalog->entries.at);
    free((void *)catalog->order);
}

/* Entries */

json_t *gw_escape_name(const char *name)
{
    char *text = malloc(3 * strlen(name) + 1);
    size_t length = 0;
    if (text == NULL)
        return NULL;

    for (const unsigned char *c = (const unsigned char *)name; *c != 0; c++)
        if (*c < ' ' || *c > '~' || strchr("%\"\\", *c) != NULL)
            length += (size_t)snprintf(text + length, 4, "%%%02X", *c);
        else
            text[length++] = (char)*c;
    json_t *escaped = json_stringn(text, length);
    free(text);
    return escaped;
}

static json_t *key_of(const char *name, const char *kind)
{
    json_t *escaped = gw_escape_name(name);
    json_t *key = escaped != NULL ? json_sprintf("%s/%s", json_string_value(escaped), kind) : NULL;
    json_decref(escaped);
    return key;
}

bool gw_catalog_enter(gw_catalog *catalog, const char *key, gw_entry entry)
{
    if (catalog->places == NULL)
        catalog->places = json_object();
    return gw_array_push(&catalog->entries, entry) &&
           json_object_set_new(catalog->places, key,
                               json_integer((json_int_t)catalog->entries.count - 1)) == 0;
}

void gw_catalog_add(gw_catalog *catalog, const char *name, const char *kind, gw_shape shape)
{
    json_t *key = key_of(name, kind);
    gw_entry entry = {.shape = shape};

    if (!gw_entry_measure(&entry))
        gw_error_keep(&catalog->error, gw_fail(GW_ERR_UNSUPPORTED, "an entry is too large"));
    else if (!gw_catalog_enter(catalog, json_string_value(key), entry))
        gw_error_keep(&catalog->error, gw_fail_memory("a file's header"));
    json_decref(key);
}

const gw_entry *gw_catalog_find(gw_catalog *catalog, const char *name, const char *kind)
{
    json_t *key = key_of(name, kind);
    const json_t *place = json_object_get(catalog->places, json_string_value(key));

    if (key == NULL)
        gw_error_keep(&catalog->error, gw_fail_memory("a file's header"));
    json_decref(key);
    if (place == NULL)
        return NULL;
    gw_entry *entry = &catalog->entries.at[json_integer_value(place)];
    entry->found = true;
    return entry;
}

gw_status gw_catalog_check_found(const gw_catalog *catalog)
{
    const char *key;
    const json_t *place;

    GW_TRY(gw_error_raise(&catalog->error));
    json_object_foreach(catalog->places, key, place)
    {
        if (!catalog->entries.at[json_integer_value(place)].found)
            return gw_fail(GW_ERR_FORMAT,
                           "the file has the unknown entry \"%.200s\", perhaps of a later release",
                           key);
    }
    return GW_OK;
}

/* Metadata */

void gw_catalog_set(gw_catalog *catalog, const char *key, json_t *value)
{
    char *text = json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY);
    json_malloc_t allocate;
    json_free_t release; /* The application may have given Jansson its own. */

    json_get_alloc_funcs(&allocate, &release);
    if (catalog->metadata == NULL)
        catalog->metadata = json_object();
    if (json_object_set_new(catalog->metadata, key, json_string(text)) != 0)
        gw_error_keep(&catalog->error, gw_fail_memory("a file's header"));
    json_decref(value);
    if (text != NULL)
        release(text);
}

json_t *gw_catalog_get(const gw_catalog *catalog, const char *key)
{
    return json_loads(json_string_value(json_object_get(catalog->metadata, key)),
                      JSON_DECODE_ANY | JSON_REJECT_DUPLICATES, NULL);
}

gw_status gw_catalog_number(const gw_catalog *catalog, const char *key, uint64_t least,
                            uint64_t most, uint64_t *number)
{
    json_t *value = gw_catalog_get(catalog, key);
    const json_int_t found = json_is_integer(value) ? json_integer_value(value) : -1;

    json_decref(value);
    if (found < 0 || (uint64_t)found < least || (uint64_t)found > most)
        return gw_fail_damaged("its \"%s\" is missing or out of range", key);
    *number = (uint64_t)found;
    return GW_OK;
}
