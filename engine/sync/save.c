/* Saving a sync, straight from its plans' memory. */
#include "sync/checkpoint.h"

#include <gradweave/collectives.h>

#include <stdlib.h>

static gw_status take_stock(gw_checkpoint *c, const gw_sync *sync, gw_manifest *m)
{
    GW_TRY(gw_checkpoint_negotiate(
        c, gw_manifest_make(m, sync) ? GW_OK : gw_fail_memory("a checkpoint's steps"), NULL));
    return gw_allgather(sync->engine, &sync->delivered, m->delivered, sizeof *m->delivered, NULL,
                        GW_BYTE, NULL);
}

/* Every rank holds the results of the last `staleness` steps, delivered or not. */
static void put_results(gw_checkpoint *c, const gw_sync *sync, const gw_manifest *m,
                        const gw_tensor *tensor, const gw_entry *entry)
{
    for (uint64_t step = m->first; step < m->step; step++) {
        const uint64_t row = (step - m->first) * gw_state_bytes(tensor);
        if (!gw_sync_stands(sync, step))
            continue;
        for (gw_segment s = gw_tensor_walk(sync, tensor, step); gw_segment_next(&s);)
            gw_checkpoint_put_shared(c, entry, row + s.offset, s.data, s.bytes);
    }
}

static void put_state(gw_checkpoint *c, const gw_sync *sync, const gw_manifest *m,
                      const gw_tensor *tensor, gw_kind kind)
{
    const gw_entry *entry = gw_catalog_find(&c->catalog, tensor->name, gw_kinds[kind].name);
    const size_t bytes = gw_state_bytes(tensor);
    const uint64_t row =
        gw_kinds[kind].rows == GW_ROWS_BY_RANK ? (uint64_t)sync->comm->rank * bytes : 0;

    if (kind == GW_KIND_RESULTS)
        put_results(c, sync, m, tensor, entry);
    if (kind == GW_KIND_CARRY && tensor->carry != NULL)
        gw_checkpoint_put_shared(c, entry, 0, tensor->carry, bytes);
    for (gw_segment s = gw_state_walk(sync, tensor, kind); gw_segment_next(&s);)
        gw_checkpoint_put(c, entry, row + s.offset, s.data, s.bytes);
}

static gw_status save(gw_checkpoint *c, const gw_sync *sync, gw_manifest *m)
{
    const gw_tensor *tensors = sync->tensors.at;

    gw_manifest_write(m, sync, &c->catalog);
    const gw_status status = gw_checkpoint_create(c, GW_OK);
    for (size_t i = 0; status == GW_OK && i < sync->tensors.count; i++)
        for (gw_kind kind = 0; kind < GW_KINDS; kind++)
            put_state(c, sync, m, &tensors[i], kind);
    return gw_checkpoint_commit(c, status);
}

gw_status gw_sync_save(gw_sync *sync, const char *path)
{
    gw_checkpoint c;
    gw_manifest manifest;

    GW_TRY(gw_checkpoint_of(sync, __func__, path, &c));

    gw_status status = take_stock(&c, sync, &manifest);
    if (status == GW_OK)
        status = save(&c, sync, &manifest);
    gw_comm_dispose(sync->comm, manifest.delivered); /* the transport may still hold it */
    free(manifest.undelivered);
    return gw_sync_give_back(sync, gw_checkpoint_close(&c, status), false);
}
