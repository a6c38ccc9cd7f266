/* What may change in a sync without its peers: its tensors' memory and layouts, note and timeout.
 */
#include "base/dtype.h"
#include "sync/sync.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

static gw_status move(gw_sync *sync, gw_tensor *tensor, char *data)
{
    gw_bucket *bucket = &sync->buckets.at[tensor->bucket];
    gw_residence residence = sync->residence;
    const uint64_t step = gw_sync_callers_step(sync);

    if (tensor->data == data || tensor->count == 0)
        return GW_OK;
    if (data == NULL || (uintptr_t)data % gw_dtype_size(tensor->type) != 0)
        return gw_fail(GW_ERR_ARGUMENT, "data is %s", data == NULL ? "NULL" : "not aligned");
    if (tensor->marked == step + 1 || tensor->taken_unread == step + 1)
        return gw_fail(GW_ERR_STATE, "it is the library's until gw_sync_wait returns");
    if (!bucket->is_copied && tensor->count < bucket->count)
        return gw_fail(GW_ERR_STATE,
                       "it was added end to end with others; leave gaps between them");
    GW_TRY(gw_residence_add(&residence, "data", data));

    tensor->data = data;
    if (bucket->is_copied)
        return GW_OK;
    bucket->data = data;
    GW_TRY(gw_plan_bind(bucket->plan, bucket->buffers.out, data));
    return gw_cells_rebind(bucket->plan);
}

gw_status gw_sync_move(gw_sync *sync, const int *indices, size_t count, void *data)
{
    GW_TRY(gw_sync_check(sync));
    if (indices == NULL && count > 0)
        return gw_fail(GW_ERR_ARGUMENT, "indices is NULL");

    for (size_t i = 0, offset = 0; i < count; i++) {
        GW_TRY(gw_sync_check_index(sync, indices[i]));
        gw_tensor *tensor = &sync->tensors.at[indices[i]];
        const gw_status status = move(sync, tensor, offset > 0 ? (char *)data + offset : data);
        if (status != GW_OK)
            return gw_fail(status, "gw_sync_move \"%.200s\": %s", tensor->name, gw_last_error());
        offset += tensor->count * gw_dtype_size(tensor->type);
    }
    return GW_OK;
}

static gw_status check_text(const char *text, const char *name)
{
    json_t *as_saved = json_string(text);

    json_decref(as_saved);
    return as_saved != NULL ? GW_OK : gw_fail(GW_ERR_ARGUMENT, "the %s is not UTF-8", name);
}

gw_status gw_sync_set_note(gw_sync *sync, const char *note)
{
    if (sync == NULL || note == NULL)
        return gw_fail(GW_ERR_ARGUMENT, "%s is NULL", sync == NULL ? "sync" : "note");
    if (strlen(note) >= sizeof sync->note)
        return gw_fail(GW_ERR_ARGUMENT, "a note has at most %zu bytes", sizeof sync->note - 1);
    GW_TRY(check_text(note, "note"));
    memmove(sync->note.chars, note, strlen(note) + 1);
    return GW_OK;
}

gw_status gw_sync_set_layout(gw_sync *sync, int index, const char *layout)
{
    if (sync == NULL || layout == NULL)
        return gw_fail(GW_ERR_ARGUMENT, "%s is NULL", sync == NULL ? "sync" : "layout");
    GW_TRY(gw_sync_check_index(sync, index));
    GW_TRY(check_text(layout, "layout"));

    char *copy = strdup(layout);
    if (copy == NULL)
        return gw_fail_memory("a tensor's layout");
    free(sync->tensors.at[index].layout);
    sync->tensors.at[index].layout = copy;
    return GW_OK;
}

gw_status gw_sync_set_timeout(gw_sync *sync, double seconds)
{
    gw_text option = {0};

    GW_TRY(gw_sync_check_committed(sync));
    gw_text_add(&option, "timeout=%.17g", seconds);
    GW_TRY(gw_options_parse(&sync->options, option.chars, GW_SCOPE_SYNC));
    for (size_t i = 0; i < sync->buckets.count; i++)
        sync->buckets.at[i].plan->timeout = sync->options.timeout;
    return GW_OK;
}
