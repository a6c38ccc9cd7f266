/*
 * The order in which a header is written. The checksums depend on it, and other programs that save
 * a file again do not keep it, so it follows from the contents alone.
 */
#include "checkpoint/safetensors.h"

#include <stdlib.h>
#include <string.h>

/* Existing files fix this order. Words that are not listed follow in that of their bytes. */
static const char *const words[] = {
    /* Metadata: the container's, a sync's, a table's. */
    "format", "version", "header_xxh3", "data_xxh3", "ranks", "step", "undone", "loss_scale",
    "delivered", "undelivered", "tensors", "dim", "optimizer", "pushes", "init", "seed",
    /* Kinds of entries: a sync's, a table's. */
    "value_residual", "total_residual", "momentum", "carry", "results", "keys", "rows", "state",
    "candidates", "counts"};

typedef struct member {
    size_t name, word; /* their places in the order */
    const char *key;
    json_t *value;
} member;

static int compare_members(const void *first, const void *second)
{
    const member *a = first;
    const member *b = second;

    if (a->name != b->name)
        return a->name < b->name ? -1 : 1;
    if (a->word != b->word)
        return a->word < b->word ? -1 : 1;
    return strcmp(a->key, b->key);
}

/* A key is WORD or NAME/WORD. False if memory runs out. */
static bool place_member(member *m, const json_t *names)
{
    const char *slash = strrchr(m->key, '/');
    char *name = strndup(m->key, slash != NULL ? (size_t)(slash - m->key) : 0);
    if (name == NULL)
        return false;

    const json_t *place = json_object_get(names, name);
    m->name = place != NULL ? (size_t)json_integer_value(place) : SIZE_MAX;
    while (m->word < GW_LENGTH(words) &&
           strcmp(words[m->word], slash != NULL ? slash + 1 : m->key) != 0)
        m->word++;
    free(name);
    return true;
}

/* Jansson keeps an object's members in the order of their insertion. False if memory runs out. */
static bool sort_object(json_t **object, const json_t *names)
{
    member *members = gw_zeroed(json_object_size(*object), sizeof *members);
    json_t *sorted = json_object();
    bool ok = members != NULL && sorted != NULL;
    size_t count = 0;

    for (void *at = json_object_iter(*object); ok && at != NULL;
         at = json_object_iter_next(*object, at)) {
        members[count] = (member){.key = json_object_iter_key(at), json_object_iter_value(at)};
        ok = place_member(&members[count++], names);
    }
    if (ok)
        qsort(members, count, sizeof *members, compare_members);
    for (size_t i = 0; ok && i < count; i++)
        ok = json_object_set(sorted, members[i].key, members[i].value) == 0;
    free(members);
    json_decref(ok ? *object : sorted);
    if (ok)
        *object = sorted;
    return ok;
}

/* The place of each name among a sync's "tensors", which as one string keep their order. */
static bool number_names(const gw_catalog *catalog, json_t **names)
{
    const char *text = json_string_value(json_object_get(catalog->metadata, "tensors"));
    json_error_t error;
    json_int_t place = 0;

    *names = text != NULL ? json_loads(text, 0, &error) : NULL;
    if (text != NULL && *names == NULL)
        return error.text[0] != '\0' && json_error_code(&error) != json_error_out_of_memory;
    for (void *at = json_object_iter(*names); at != NULL; at = json_object_iter_next(*names, at))
        if (json_object_iter_set_new(*names, at, json_integer(place++)) != 0)
            return false;
    return true;
}

bool gw_catalog_sort(gw_catalog *catalog)
{
    json_t *names = NULL;
    const bool ok = number_names(catalog, &names) && sort_object(&catalog->metadata, NULL) &&
                    sort_object(&catalog->places, names);

    json_decref(names);
    return ok;
}
