/* The copies of its tensors that a sync keeps for look-ahead and for local steps. */
#include "sync/sync.h"

enum {
    ALIGNMENT = 64
};

size_t gw_tensor_copies(const gw_sync *sync, const gw_tensor *tensor, int kind)
{
    const gw_options *options = &sync->options;
    const bool local = gw_sync_is_local(sync);

    switch (kind) {
    case GW_ESTIMATES: /* A step's is written when that of `staleness` steps ago is done with. */
        return options->lookahead ? options->staleness : 0;
    case GW_ESTIMATED_MOMENTUM:
        return options->lookahead && tensor->options.momentum > 0;
    case GW_ANCHOR:
        return local;
    case GW_OUTER_MOMENTUM:
        return local && options->outer_momentum > 0;
    default:
        return local && (options->staleness > 0 || gw_dtype_working(tensor->type) != tensor->type);
    }
}

/* Of the tensor's copies before the first of this kind, and `more` others. */
static size_t bytes_before(const gw_sync *sync, const gw_tensor *tensor, int kind, size_t more)
{
    for (int earlier = GW_FIRST_COPY; earlier < kind; earlier++)
        more += gw_tensor_copies(sync, tensor, earlier);
    return more * gw_divide_up(gw_state_bytes(tensor), ALIGNMENT) * ALIGNMENT;
}

size_t gw_sync_copies_bytes(const gw_sync *sync)
{
    size_t bytes = 0;

    for (size_t i = 0; i < sync->tensors.count; i++)
        bytes += bytes_before(sync, &sync->tensors.at[i], GW_COPIES_END, 0);
    return bytes;
}

gw_status gw_sync_open_copies(gw_sync *sync)
{
    const size_t bytes = gw_sync_copies_bytes(sync);

    if (bytes == 0)
        return GW_OK;
    const gw_status status = gw_arena_allocate(sync->buckets.at->plan, bytes, &sync->copies);
    if (status != GW_OK)
        return gw_fail(status, "%s needs %zu bytes on %s: %s",
                       gw_sync_is_local(sync) ? "exchange=weights" : "lookahead=on", bytes,
                       gw_device_name(sync->residence.device).chars, gw_last_error());

    char *next = sync->copies.data;
    for (size_t i = 0; i < sync->tensors.count; i++) {
        sync->tensors.at[i].copies = next;
        next += bytes_before(sync, &sync->tensors.at[i], GW_COPIES_END, 0);
    }
    return GW_OK;
}

char *gw_tensor_copy(const gw_sync *sync, const gw_tensor *tensor, int kind, uint64_t step)
{
    const size_t copies = tensor->count > 0 ? gw_tensor_copies(sync, tensor, kind) : 0;

    return copies > 0 ? tensor->copies + bytes_before(sync, tensor, kind, step % copies) : NULL;
}

gw_segment gw_tensor_walk_copy(const gw_sync *sync, const gw_tensor *tensor, int kind,
                               uint64_t step)
{
    char *copy = gw_tensor_copy(sync, tensor, kind, step);

    return gw_segment_make(gw_idle_memory(sync->comm, sync->residence.device), copy,
                           (gw_tiling){gw_dtype_working(tensor->type)}, 0,
                           copy != NULL ? tensor->count : 0);
}
