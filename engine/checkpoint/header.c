/* A catalog as the bytes that begin a file. */
#include "base/dtype.h"
#include "base/hash.h"
#include "checkpoint/safetensors.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    DIGITS = 16
};

static const char NO_CHECKSUM[DIGITS + 1] = "0000000000000000";
static const char HEADER_CHECKSUM[] = "\"header_xxh3\":\"";
static const char DATA_CHECKSUM[] = "\"data_xxh3\":\"";

/* Of the types that checkpoints hold. */
static const char *const element_names[] = {
    [GW_F32] = "F32",   [GW_F64] = "F64", [GW_F16] = "F16",
    [GW_BF16] = "BF16", [GW_BYTE] = "U8", [GW_U64] = "U64",
};

/* Checksums */

/* Where a checksum's digits stand. Strings escape their quotes, so none can pose as the label. */
static char *digits_of(const char *header, size_t bytes, const char *label)
{
    const size_t length = strlen(label);
    char *at = memmem(header, bytes, label, length);
    return at != NULL && (size_t)(at - header) + length + DIGITS <= bytes ? at + length : NULL;
}

static void print_digits(char *digits, uint64_t checksum)
{
    char text[DIGITS + 1];
    snprintf(text, sizeof text, "%016" PRIx64, checksum);
    memcpy(digits, text, DIGITS);
}

/* Of all but its own digits. */
static uint64_t header_checksum(const char *header, size_t bytes, const char *digits)
{
    const size_t before = (size_t)(digits - header);
    return gw_hash(gw_hash(0, header, before), digits + DIGITS, bytes - before - DIGITS);
}

void gw_header_seal(char *header, size_t bytes, uint64_t data_checksum)
{
    char *digits = digits_of(header, bytes, DATA_CHECKSUM);
    if (digits != NULL)
        print_digits(digits, data_checksum);
    digits = digits_of(header, bytes, HEADER_CHECKSUM);
    if (digits != NULL)
        print_digits(digits, header_checksum(header, bytes, digits));
}

static bool is_sealed(const char *header, size_t bytes)
{
    const char *digits = digits_of(header, bytes, HEADER_CHECKSUM);
    char expected[DIGITS];

    if (digits == NULL)
        return false;
    print_digits(expected, header_checksum(header, bytes, digits));
    return memcmp(expected, digits, DIGITS) == 0;
}

/* Writing */

/* The widest elements go first: the format allows no padding, and all should be aligned. */
static void place_entries(gw_catalog *catalog)
{
    const gw_entry **next = catalog->order;
    uint64_t start = 0;
    const char *key;
    const json_t *place;

    for (size_t size = sizeof(uint64_t); size > 0; size /= 2) {
        json_object_foreach(catalog->places, key, place)
        {
            gw_entry *entry = &catalog->entries.at[json_integer_value(place)];
            if (gw_dtype_size(entry->shape.element) == size) {
                entry->sealed_start = start;
                start += entry->bytes;
                *next++ = entry;
            }
        }
    }
}

static json_t *describe(const gw_entry *entry)
{
    const gw_shape *s = &entry->shape;
    const uint64_t end = entry->sealed_start + entry->bytes;
    json_t *shape =
        json_pack(s->dimensions == 1 ? "[I]" : "[II]", (json_int_t)s->rows, (json_int_t)s->columns);

    return json_pack("{ss so s[II]}", "dtype", element_names[s->element], "shape", shape,
                     "data_offsets", (json_int_t)entry->sealed_start, (json_int_t)end);
}

static json_t *make_tree(const gw_catalog *catalog)
{
    json_t *tree = json_pack("{s{ss so ss ss}}", "__metadata__", "format", catalog->format,
                             "version", json_sprintf("%d", catalog->version), "header_xxh3",
                             NO_CHECKSUM, "data_xxh3", NO_CHECKSUM);
    const char *key;
    const json_t *place;
    int failed = 0;

    if (catalog->metadata != NULL)
        failed |= json_object_update(json_object_get(tree, "__metadata__"), catalog->metadata);
    json_object_foreach(catalog->places, key, place)
    {
        failed |= json_object_set_new(tree, key,
                                      describe(&catalog->entries.at[json_integer_value(place)]));
    }
    if (!failed)
        return tree;
    json_decref(tree);
    return NULL;
}

/* Sets `order` and each `sealed_start`, and makes the header that says so. Free it in any case. */
static gw_status lay_out(gw_catalog *catalog, char **header, uint64_t *bytes)
{
    if (catalog->order == NULL)
        catalog->order = (const gw_entry **)gw_zeroed(catalog->entries.count, sizeof(gw_entry *));
    if (catalog->order == NULL || !gw_catalog_sort(catalog))
        return gw_fail_memory("a file's header");

    place_entries(catalog);
    json_t *tree = make_tree(catalog);
    const uint64_t length = gw_round_up(json_dumpb(tree, NULL, 0, JSON_COMPACT), sizeof(uint64_t));
    bool printed = false;

    *bytes = GW_HEADER_PREFIX + length;
    if (length > 0 && (*header = malloc(*bytes)) != NULL) {
        memcpy(*header, &length, GW_HEADER_PREFIX);
        memset(*header + GW_HEADER_PREFIX, ' ', length);
        printed = json_dumpb(tree, *header + GW_HEADER_PREFIX, length, JSON_COMPACT) > 0;
    }
    json_decref(tree);
    return printed ? GW_OK : gw_fail_memory("a file's header");
}

gw_status gw_catalog_print(gw_catalog *catalog, char **header)
{
    GW_TRY(gw_error_raise(&catalog->error));

    GW_TRY(lay_out(catalog, header, &catalog->header_bytes));
    if (catalog->header_bytes > GW_HEADER_PREFIX + GW_MAX_HEADER)
        return gw_fail(GW_ERR_UNSUPPORTED, "the names pass a header's limit of 100 MB");
    for (size_t i = 0; i < catalog->entries.count; i++) {
        catalog->entries.at[i].start = catalog->entries.at[i].sealed_start;
        catalog->data_bytes += catalog->entries.at[i].bytes;
    }
    return GW_OK;
}

/* Reading */

gw_status gw_header_size(const void *prefix, uint64_t file_bytes, uint64_t *bytes)
{
    uint64_t length;

    memcpy(&length, prefix, sizeof length);
    if (length > GW_MAX_HEADER)
        return gw_fail(GW_ERR_FORMAT, "the file is not in the safetensors format");
    *bytes = GW_HEADER_PREFIX + length;
    if (*bytes > file_bytes)
        return gw_fail(GW_ERR_FORMAT,
                       "the file is truncated: it ends in its header, at byte %" PRIu64,
                       file_bytes);
    return GW_OK;
}

static gw_status check_format(const gw_catalog *catalog)
{
    const char *format = json_string_value(json_object_get(catalog->metadata, "format"));
    uint64_t version = 0;

    if (json_object_size(catalog->metadata) == 0)
        return gw_fail(GW_ERR_FORMAT,
                       "the file is not a %s checkpoint: it has no metadata; a copy that is made "
                       "with safetensors' save_file() needs metadata= from the original",
                       catalog->format);
    if (format == NULL || strcmp(format, catalog->format) != 0)
        return gw_fail(GW_ERR_FORMAT, "the file is not a %s checkpoint: its format is %.40s",
                       catalog->format, format != NULL ? format : "not named");
    GW_TRY(gw_catalog_number(catalog, "version", 1, INT64_MAX, &version));
    if (version > (uint64_t)catalog->version)
        return gw_fail(GW_ERR_FORMAT,
                       "the file has version %" PRIu64 ", of a later release; this one reads %d",
                       version, catalog->version);
    return GW_OK;
}

static gw_status parse_entry(gw_catalog *catalog, const char *key, json_t *value)
{
    const char *element = "";
    json_t *shape = NULL;
    json_int_t rows = -1, columns = 1, start = -1, end = -1;
    size_t known = 0;

    json_unpack(value, "{ss so s[II!]}", "dtype", &element, "shape", &shape, "data_offsets", &start,
                &end);
    const int dimensions = json_array_size(shape) == 1 ? 1 : 2;
    const int failed = json_unpack(shape, dimensions == 1 ? "[I!]" : "[II!]", &rows, &columns);
    while (known < GW_LENGTH(element_names) &&
           (element_names[known] == NULL || strcmp(element_names[known], element) != 0))
        known++;

    gw_entry entry = {{(gw_dtype)known, dimensions, rows, columns}, start, .sealed_start = start};
    if (failed || known == GW_LENGTH(element_names) || rows < 0 || columns < 0 || start < 0 ||
        end < start || !gw_entry_measure(&entry) || entry.bytes != (uint64_t)(end - start))
        return gw_fail_damaged("the entry \"%.200s\" is malformed", key);
    return gw_catalog_enter(catalog, key, entry) ? GW_OK : gw_fail_memory("a file's header");
}

static int compare_places(const void *first, const void *second)
{
    const gw_entry *a = *(const gw_entry *const *)first;
    const gw_entry *b = *(const gw_entry *const *)second;
    return a->start != b->start ? (a->start > b->start) - (a->start < b->start)
                                : (a->bytes > b->bytes) - (a->bytes < b->bytes);
}

/* The entries must cover the data exactly, once. Sets `order` to that of the file. */
static gw_status check_cover(gw_catalog *catalog, uint64_t file_bytes)
{
    const size_t count = catalog->entries.count;
    const gw_entry **sorted = catalog->order =
        (const gw_entry **)gw_zeroed(count, sizeof(gw_entry *));
    size_t i = 0;
    if (sorted == NULL)
        return gw_fail_memory("a file's header");

    for (size_t k = 0; k < count; k++)
        sorted[k] = &catalog->entries.at[k];
    qsort((void *)sorted, count, sizeof(gw_entry *), compare_places);
    while (i < count && sorted[i]->start == catalog->data_bytes)
        catalog->data_bytes += sorted[i++]->bytes;

    const uint64_t expected = catalog->header_bytes + catalog->data_bytes;
    if (i < count)
        return gw_fail_damaged("its entries overlap or leave a gap");
    if (expected != file_bytes)
        return gw_fail(GW_ERR_FORMAT, "the file is %s: it has %" PRIu64 " bytes, not %" PRIu64,
                       file_bytes < expected ? "truncated" : "damaged", file_bytes, expected);
    return GW_OK;
}

/* A header that another program has written anew must give back the one that was sealed. */
static gw_status check_seal(gw_catalog *catalog, const char *header, size_t bytes)
{
    const char *data = json_string_value(json_object_get(catalog->metadata, "data_xxh3"));
    char *restored = NULL;
    uint64_t restored_bytes = 0;

    if (data == NULL || json_object_get(catalog->metadata, "header_xxh3") == NULL)
        return gw_fail_damaged("it lacks a checksum");
    catalog->data_checksum = strtoull(data, NULL, 16);
    if (is_sealed(header, bytes))
        return GW_OK;

    gw_status status = lay_out(catalog, &restored, &restored_bytes);
    if (status == GW_OK && !is_sealed(restored, restored_bytes))
        status = gw_fail_damaged("its header does not match its checksum");
    free(restored);
    return status;
}

gw_status gw_catalog_parse(gw_catalog *catalog, const char *header, size_t bytes,
                           uint64_t file_bytes)
{
    json_error_t error;
    json_t *tree = json_loadb(header + GW_HEADER_PREFIX, bytes - GW_HEADER_PREFIX,
                              JSON_REJECT_DUPLICATES, &error);
    const char *key;
    json_t *value;

    if (tree == NULL && json_error_code(&error) == json_error_out_of_memory)
        return gw_fail_memory("a file's header");
    if (tree == NULL)
        return gw_fail(GW_ERR_FORMAT, "the file is damaged, or not in the safetensors format");
    catalog->header_bytes = bytes;
    catalog->metadata = json_incref(json_object_get(tree, "__metadata__"));
    json_object_del(tree, "__metadata__");

    /* The version comes first: a later one may be sealed in another way. */
    gw_status status = check_format(catalog);
    json_object_foreach(tree, key, value)
    {
        if (status == GW_OK)
            status = parse_entry(catalog, key, value);
    }
    json_decref(tree);
    if (status == GW_OK)
        status = check_cover(catalog, file_bytes);
    return status == GW_OK ? check_seal(catalog, header, bytes) : status;
}
