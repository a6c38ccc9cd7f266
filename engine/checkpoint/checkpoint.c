#include "checkpoint/checkpoint.h"

#include "base/hash.h"

#include <stdlib.h>
#include <string.h>

enum {
    SHARE = 64 << 10,
    /* Rank 0 reads this much between negotiations, lest a large file be taken for a stall. */
    DIGEST_SLICE = 64 << 20
};

static bool is_root(const gw_checkpoint *c)
{
    return c->comm->rank == 0;
}

gw_status gw_checkpoint_negotiate(gw_checkpoint *c, gw_status status, uint64_t *largest)
{
    if (c->error.status == GW_OK) {
        const gw_signature signature = gw_signature_make(c->call, c->path);
        /* First, since a lookup that runs out of memory makes the file look damaged. */
        if (c->catalog.error.status != GW_OK)
            c->unshared = c->catalog.error;
        gw_error_keep(&c->unshared, status);
        gw_error_keep(&c->error, gw_negotiate(c->comm, gw_error_raise(&c->unshared), &signature,
                                              c->timeout, largest));
    }
    return gw_error_raise(&c->error);
}

/* False if no rank had anything queued, which means that all are flushing, or after a failure. */
static bool take_round(gw_checkpoint *c)
{
    uint64_t queued = c->windows.extents != NULL && c->windows.extents->count > 0;

    if (gw_checkpoint_negotiate(c, GW_OK, &queued) != GW_OK || !queued)
        return false;
    gw_error_keep(&c->unshared, gw_windows_move(&c->windows, c->file));
    return true;
}

gw_status gw_checkpoint_flush(gw_checkpoint *c, gw_status status)
{
    gw_error_keep(&c->unshared, status);
    while (c->image == NULL && take_round(c))
        ;
    return gw_error_raise(&c->error);
}

static void queue(gw_checkpoint *c, uint64_t offset, void *data, size_t bytes)
{
    for (size_t done = 0; done < bytes && c->error.status == GW_OK;) {
        done += gw_windows_queue(&c->windows, offset + done, (char *)data + done, bytes - done);
        if (done < bytes)
            take_round(c);
    }
}

/* Queues a get or a put, unless there is an image. Then returns the place in that. */
static char *locate_or_queue(gw_checkpoint *c, const gw_entry *entry, uint64_t offset, void *data,
                             size_t bytes)
{
    if (bytes == 0)
        return NULL;
    if (entry == NULL || offset > entry->bytes || bytes > entry->bytes - offset)
        gw_error_keep(&c->unshared, gw_fail_damaged("an entry is missing or too short"));
    else if (c->image != NULL)
        return c->image + entry->start + offset;
    else
        queue(c, c->catalog.header_bytes + entry->start + offset, data, bytes);
    return NULL;
}

void gw_checkpoint_get(gw_checkpoint *c, const gw_entry *entry, uint64_t offset, void *data,
                       size_t bytes)
{
    const char *place = locate_or_queue(c, entry, offset, data, bytes);
    if (place != NULL)
        memcpy(data, place, bytes);
}

void gw_checkpoint_put(gw_checkpoint *c, const gw_entry *entry, uint64_t offset, const void *data,
                       size_t bytes)
{
    char *place = locate_or_queue(c, entry, offset, (void *)data, bytes);
    if (place != NULL)
        memcpy(place, data, bytes);
}

void gw_checkpoint_put_shared(gw_checkpoint *c, const gw_entry *entry, uint64_t offset,
                              const void *data, size_t bytes)
{
    for (size_t done = 0, length; done < bytes; done += length) {
        const uint64_t place = (entry != NULL ? entry->start : 0) + offset + done;
        length = GW_MIN(bytes - done, SHARE - place % SHARE);
        if (c->image != NULL || place / SHARE % (uint64_t)c->comm->size == (uint64_t)c->comm->rank)
            gw_checkpoint_put(c, entry, offset + done, (const char *)data + done, length);
    }
}

static gw_status begin(gw_checkpoint *c, gw_status status)
{
    if (status == GW_OK && c->path == NULL)
        status = gw_fail(GW_ERR_ARGUMENT, "path is NULL");
    return gw_checkpoint_negotiate(c, status, NULL);
}

static gw_status open_windows(gw_checkpoint *c, bool writing, uint64_t file_bytes)
{
    return gw_checkpoint_negotiate(
        c, gw_windows_open(&c->windows, c->comm, c->timeout, writing, file_bytes), NULL);
}

static gw_status digest_data(gw_checkpoint *c)
{
    gw_status status = GW_OK;
    uint64_t in_slice = 0;

    for (size_t i = 0; i < c->catalog.entries.count; i++) {
        const gw_entry *e = c->catalog.order[i];
        for (uint64_t done = 0, length; done < e->bytes; done += length) {
            length = GW_MIN(e->bytes - done, DIGEST_SLICE - in_slice);
            if (is_root(c) && status == GW_OK)
                status = gw_file_digest(c->file, c->catalog.header_bytes + e->start + done, length);
            in_slice = (in_slice + length) % DIGEST_SLICE;
            if (in_slice == 0)
                GW_TRY(gw_checkpoint_negotiate(c, status, NULL));
        }
    }
    return gw_checkpoint_negotiate(c, status, NULL);
}

gw_status gw_checkpoint_create(gw_checkpoint *c, gw_status status)
{
    GW_TRY(begin(c, status == GW_OK ? gw_catalog_print(&c->catalog, &c->header) : status));

    const uint64_t bytes = c->catalog.header_bytes + c->catalog.data_bytes;
    GW_TRY(gw_checkpoint_negotiate(c, is_root(c) ? gw_file_create(c->path, bytes, &c->file) : GW_OK,
                                   NULL));
    return open_windows(c, true, bytes);
}

static gw_status seal_file(gw_checkpoint *c)
{
    gw_header_seal(c->header, c->catalog.header_bytes, gw_file_checksum(c->file));
    GW_TRY(gw_file_write(c->file, 0, c->header, c->catalog.header_bytes));
    return gw_file_commit(c->file);
}

gw_status gw_checkpoint_commit(gw_checkpoint *c, gw_status status)
{
    GW_TRY(gw_checkpoint_flush(c, status));
    GW_TRY(digest_data(c));
    return gw_checkpoint_negotiate(c, is_root(c) ? seal_file(c) : GW_OK, NULL);
}

static gw_status open_file(gw_checkpoint *c, uint64_t *file_bytes, uint64_t *header_bytes)
{
    char prefix[GW_HEADER_PREFIX] = {0};

    GW_TRY(gw_file_open(c->path, &c->file, file_bytes));
    GW_TRY(gw_file_read(c->file, 0, prefix, GW_MIN(sizeof prefix, *file_bytes)));
    return gw_header_size(prefix, *file_bytes, header_bytes);
}

static gw_status check_data(const gw_checkpoint *c, uint64_t checksum)
{
    return checksum == c->catalog.data_checksum
               ? GW_OK
               : gw_fail_damaged("its data do not match their checksum");
}

gw_status gw_checkpoint_open(gw_checkpoint *c, gw_status status)
{
    uint64_t file_bytes = 0;
    uint64_t header_bytes = 0;

    GW_TRY(begin(c, status));
    status = is_root(c) ? open_file(c, &file_bytes, &header_bytes) : GW_OK;
    GW_TRY(gw_checkpoint_negotiate(c, status, &file_bytes));
    GW_TRY(gw_checkpoint_negotiate(c, GW_OK, &header_bytes));
    GW_TRY(open_windows(c, false, file_bytes));

    c->header = gw_zeroed(header_bytes, 1);
    if (c->header != NULL)
        queue(c, 0, c->header, header_bytes);
    GW_TRY(gw_checkpoint_flush(c, c->header != NULL ? GW_OK : gw_fail_memory("a file's header")));
    GW_TRY(gw_checkpoint_negotiate(
        c, gw_catalog_parse(&c->catalog, c->header, header_bytes, file_bytes), NULL));
    GW_TRY(digest_data(c));
    return gw_checkpoint_negotiate(c, is_root(c) ? check_data(c, gw_file_checksum(c->file)) : GW_OK,
                                   NULL);
}

gw_status gw_checkpoint_create_image(gw_checkpoint *c, void *image, size_t capacity, size_t *bytes)
{
    GW_TRY(gw_catalog_print(&c->catalog, &c->header));
    *bytes = c->catalog.header_bytes + c->catalog.data_bytes;
    if (image == NULL)
        return GW_OK;
    if (capacity < *bytes)
        return gw_fail(GW_ERR_ARGUMENT, "the state has %zu bytes, but there is room for %zu",
                       *bytes, capacity);
    c->image = (char *)memcpy(image, c->header, c->catalog.header_bytes) + c->catalog.header_bytes;
    memset(c->image, 0, c->catalog.data_bytes);
    return GW_OK;
}

gw_status gw_checkpoint_commit_image(gw_checkpoint *c)
{
    gw_header_seal(c->image - c->catalog.header_bytes, c->catalog.header_bytes,
                   gw_hash(0, c->image, c->catalog.data_bytes));
    return gw_error_raise(&c->catalog.error);
}

gw_status gw_checkpoint_open_image(gw_checkpoint *c, const void *image, size_t bytes)
{
    char prefix[GW_HEADER_PREFIX] = {0};
    uint64_t header_bytes = 0;

    memcpy(prefix, image, GW_MIN(sizeof prefix, bytes));
    GW_TRY(gw_header_size(prefix, bytes, &header_bytes));
    GW_TRY(gw_catalog_parse(&c->catalog, image, header_bytes, bytes));
    c->image = (char *)image + header_bytes;
    return check_data(c, gw_hash(0, c->image, c->catalog.data_bytes));
}

gw_status gw_checkpoint_close(gw_checkpoint *c, gw_status status)
{
    gw_error error = {0};

    gw_error_keep(&error, status);
    gw_windows_close(&c->windows);
    gw_file_close(c->file);
    gw_catalog_free(&c->catalog);
    free(c->header);
    if (status == GW_OK)
        return GW_OK;
    return gw_fail(status, "%s \"%.500s\": %s", c->call, c->path != NULL ? c->path : "",
                   error.text);
}
