/* The header of a safetensors file, with a format's name, a version and checksums. No I/O. */
#ifndef GW_CHECKPOINT_SAFETENSORS_H
#define GW_CHECKPOINT_SAFETENSORS_H

#include "base/array.h"
#include "base/error.h"

#include <jansson.h>

enum {
    GW_HEADER_PREFIX = 8, /* the bytes that give the length of the JSON text */
    GW_MAX_HEADER = 100000000
};

typedef struct gw_shape {
    gw_dtype element;
    int dimensions;
    uint64_t rows, columns; /* a vector has one column */
} gw_shape;

static inline gw_shape gw_vector(gw_dtype element, uint64_t length)
{
    return (gw_shape){element, 1, length, 1};
}

static inline gw_shape gw_matrix(gw_dtype element, uint64_t rows, uint64_t columns)
{
    return (gw_shape){element, 2, rows, columns};
}

static inline bool gw_same_shape(gw_shape a, gw_shape b)
{
    return a.element == b.element && a.dimensions == b.dimensions && a.rows == b.rows &&
           a.columns == b.columns;
}

/* One array of the file. It is keyed by a name of any bytes, and a kind without a slash. */
typedef struct gw_entry {
    gw_shape shape;
    uint64_t start, bytes; /* among the data, which follow the header */
    uint64_t sealed_start; /* as the checksums have it; another program may have moved the entry */
    bool found;            /* by gw_catalog_find() */
} gw_entry;

/* Sets its bytes from its shape; false if they overflow. */
bool gw_entry_measure(gw_entry *entry);

/* Set the first two fields and zero the rest. While it is being made, it keeps its first error. */
typedef struct gw_catalog {
    const char *format;
    int version; /* the one written, and the newest read */

    json_t *metadata;
    json_t *places; /* of the entries, by key */
    GW_ARRAY(gw_entry) entries;
    const gw_entry **order; /* in which the data's checksum takes the entries; by print or parse */
    uint64_t header_bytes, data_bytes; /* the header with its prefix */
    uint64_t data_checksum;
    gw_error error;
} gw_catalog;

void gw_catalog_free(gw_catalog *catalog);

/* Under a key as the file spells it. False if memory runs out. */
bool gw_catalog_enter(gw_catalog *catalog, const char *key, gw_entry entry);

/* A name as a JSON string, with every awkward byte as %XX. NULL if memory runs out. */
json_t *gw_escape_name(const char *name);

/* Puts `metadata` and `places` in the order in which they are written. False if memory runs out. */
bool gw_catalog_sort(gw_catalog *catalog);

/* Writing */

/* Stores a value, which it takes and which may be NULL for lack of memory, as JSON text. */
void gw_catalog_set(gw_catalog *catalog, const char *key, json_t *value);
void gw_catalog_add(gw_catalog *catalog, const char *name, const char *kind, gw_shape shape);

/* Places the entries, and makes the header, which is yet to be sealed. Free it in any case. */
gw_status gw_catalog_print(gw_catalog *catalog, char **header);

/* Writes both checksums into a header. */
void gw_header_seal(char *header, size_t bytes, uint64_t data_checksum);

/* Reading */

/* The size of the header that starts with `prefix`, which is padded if the file is shorter. */
gw_status gw_header_size(const void *prefix, uint64_t file_bytes, uint64_t *bytes);

/* Checks all but the data's checksum. The file may have been reordered by another program. */
gw_status gw_catalog_parse(gw_catalog *catalog, const char *header, size_t bytes,
                           uint64_t file_bytes);

/* A new reference; NULL if the key is missing or its text is not JSON. */
json_t *gw_catalog_get(const gw_catalog *catalog, const char *key);
gw_status gw_catalog_number(const gw_catalog *catalog, const char *key, uint64_t least,
                            uint64_t most, uint64_t *number);

/* NULL if there is none. Also for a catalog that has been printed. */
const gw_entry *gw_catalog_find(gw_catalog *catalog, const char *name, const char *kind);

/* Fails if an entry was never looked for, since a load would lose it. */
gw_status gw_catalog_check_found(const gw_catalog *catalog);

#define gw_fail_damaged(...) gw_fail(GW_ERR_FORMAT, "the file is damaged: " __VA_ARGS__)

#endif
