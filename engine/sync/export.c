/* One rank's part of a sync's checkpoint, as a safetensors image in the caller's memory. */
#include "base/hash.h"
#include "codelets/reduce/values.h"
#include "sync/checkpoint.h"

#include <stdlib.h>
#include <string.h>

/* Whether any rank may have state of its own. Before a bucket's first coding, all have zeros. */
static bool is_personal(const gw_sync *sync, const gw_manifest *m)
{
    for (size_t i = 0; i < sync->tensors.count; i++) {
        const gw_tensor *tensor = &sync->tensors.at[i];
        const uint64_t warmup = sync->buckets.at[tensor->bucket].options.warmup;
        for (gw_kind kind = 0; kind < GW_KINDS; kind++) {
            if (gw_state_buffer(sync, tensor, kind).id == 0)
                continue;
            if (m->step - m->undone > (kind == GW_KIND_MOMENTUM ? 0 : warmup))
                return true;
            for (gw_segment s = gw_state_walk(sync, tensor, kind); gw_segment_next(&s);)
                if (!gw_values_zero(s.type, s.count, s.data))
                    return true;
        }
    }
    return false;
}

static void copy_out(gw_segment s, char *to)
{
    while (gw_segment_next(&s))
        memcpy(to + s.offset, s.data, s.bytes);
}

static void put_tensor(const gw_sync *sync, const gw_manifest *m, const gw_tensor *tensor,
                       gw_catalog *catalog, char *data)
{
    const size_t bytes = gw_state_bytes(tensor);

    for (gw_kind kind = 0; kind < GW_KINDS; kind++) {
        const gw_entry *entry = gw_catalog_find(catalog, tensor->name, gw_kinds[kind].name);
        if (entry == NULL)
            continue;
        char *to = data + entry->start;
        copy_out(gw_state_walk(sync, tensor, kind), to);
        if (kind == GW_KIND_CARRY)
            memcpy(to, tensor->carry, bytes);
        for (uint64_t step = m->first; kind == GW_KIND_RESULTS && step < m->step; step++)
            if (gw_sync_stands(sync, step))
                copy_out(gw_tensor_walk(sync, tensor, step), to + (step - m->first) * bytes);
    }
}

static gw_status put_all(const gw_sync *sync, const gw_manifest *m, gw_catalog *catalog,
                         const char *header, char *state)
{
    char *data = state + catalog->header_bytes;

    memcpy(state, header, catalog->header_bytes);
    memset(data, 0, catalog->data_bytes);
    for (size_t i = 0; i < sync->tensors.count; i++)
        put_tensor(sync, m, &sync->tensors.at[i], catalog, data);
    gw_header_seal(state, catalog->header_bytes, gw_hash(0, data, catalog->data_bytes));
    return gw_error_raise(&catalog->error);
}

static gw_status export(const gw_sync *sync, gw_manifest *m, char *state, size_t capacity,
                        size_t *bytes)
{
    gw_catalog catalog = GW_EXPORT_CATALOG;
    char *header = NULL;

    /* A peer may lag as far as it is allowed to, and a later save takes its steps from any rank. */
    for (int rank = 0; sync->options.lag == GW_LAG_BOUNDED && rank < sync->comm->size; rank++)
        if (rank != sync->comm->rank)
            m->delivered[rank] = m->step - GW_MIN(m->step, sync->options.staleness);
    m->exported = true;
    gw_manifest_write(m, sync, &catalog);
    gw_catalog_set(&catalog, "rank", json_integer(sync->comm->rank));
    gw_catalog_set(&catalog, "personal", json_integer(is_personal(sync, m)));

    gw_status status = gw_catalog_print(&catalog, &header);
    *bytes = catalog.header_bytes + catalog.data_bytes;
    if (status == GW_OK && state != NULL && capacity < *bytes)
        status = gw_fail(GW_ERR_ARGUMENT, "the state has %zu bytes, but there is room for %zu",
                         *bytes, capacity);
    if (status == GW_OK && state != NULL)
        status = put_all(sync, m, &catalog, header, state);
    free(header);
    gw_catalog_free(&catalog);
    return status;
}

gw_status gw_sync_export(gw_sync *sync, void *state, size_t capacity, size_t *bytes)
{
    gw_status status =
        bytes != NULL ? gw_sync_check(sync) : gw_fail(GW_ERR_ARGUMENT, "bytes is NULL");
    if (status == GW_OK)
        status = gw_device_refuse("state", state);
    if (status == GW_OK)
        status = gw_sync_pause(sync, __func__);
    if (status == GW_OK)
        status = gw_sync_borrow(sync);
    if (status != GW_OK || bytes == NULL)
        return status;

    gw_manifest manifest;
    status = gw_manifest_make(&manifest, sync) ? export(sync, &manifest, state, capacity, bytes)
                                               : gw_fail_memory("a checkpoint's steps");
    free(manifest.delivered);
    free(manifest.undelivered);
    return gw_sync_give_back(sync, status, false);
}
