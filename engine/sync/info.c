/* What a sync tells about its steps. */
#include "sync/checkpoint.h"

#include <inttypes.h>

static uint64_t first_delivered(const gw_sync *sync)
{
    return gw_sync_is_local(sync) ? sync->local.first_delivered : sync->first_delivered;
}

gw_status gw_sync_delivered(const gw_sync *sync, uint64_t *first, uint64_t *count)
{
    if (sync == NULL || first == NULL || count == NULL)
        return gw_fail(GW_ERR_ARGUMENT, "sync, first or count is NULL");
    *first = first_delivered(sync);
    *count = gw_sync_callers_delivered(sync) - *first;
    return GW_OK;
}

gw_status gw_sync_step_info(const gw_sync *sync, uint64_t step, gw_step_info *info)
{
    if (sync == NULL || info == NULL)
        return gw_fail(GW_ERR_ARGUMENT, "%s is NULL", sync == NULL ? "sync" : "info");
    if (step < first_delivered(sync) || step >= gw_sync_callers_delivered(sync))
        return gw_fail(GW_ERR_ARGUMENT, "the last wait or drain did not deliver step %" PRIu64,
                       step);
    *info = gw_sync_is_local(sync) ? sync->local.infos[step >= sync->local.last_delivery]
                                   : sync->infos[step - sync->first_delivered];
    return GW_OK;
}

gw_status gw_sync_loss_scale(const gw_sync *sync, double *scale)
{
    if (sync == NULL || scale == NULL)
        return gw_fail(GW_ERR_ARGUMENT, "%s is NULL", sync == NULL ? "sync" : "scale");
    *scale = sync->loss_scale;
    return GW_OK;
}

gw_status gw_sync_note(const gw_sync *sync, const char **note)
{
    if (sync == NULL || note == NULL)
        return gw_fail(GW_ERR_ARGUMENT, "%s is NULL", sync == NULL ? "sync" : "note");
    *note = sync->note.chars;
    return GW_OK;
}

static uint64_t state_bytes(const gw_sync *sync)
{
    uint64_t bytes = 0;

    for (size_t i = 0; sync->committed && i < sync->tensors.count; i++) {
        const gw_tensor *tensor = &sync->tensors.at[i];
        for (gw_state_kind kind = 0; kind < GW_STATE_KINDS; kind++)
            if (kind == GW_CARRY ? tensor->rare_carry != NULL : gw_tensor_keeps(tensor, kind))
                bytes += gw_row_bytes(tensor, kind);
    }
    return bytes;
}

gw_status gw_sync_counter(const gw_sync *sync, gw_sync_stat counter, uint64_t *value)
{
    if (sync == NULL || value == NULL)
        return gw_fail(GW_ERR_ARGUMENT, "%s is NULL", sync == NULL ? "sync" : "value");
    if ((unsigned)counter > GW_SYNC_STATE_BYTES)
        return gw_fail(GW_ERR_ARGUMENT, "counter %d is not a gw_sync_stat", (int)counter);

    if (counter == GW_SYNC_STEPS)
        *value = gw_sync_callers_step(sync);
    else if (counter == GW_SYNC_STATE_BYTES)
        *value = state_bytes(sync);
    else
        *value = counter == GW_SYNC_LAG ? gw_sync_lag(sync) : sync->counters[counter];
    return GW_OK;
}
