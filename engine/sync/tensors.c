/* Adding tensors to a sync, and finding them by name. */
#include "base/dtype.h"
#include "base/hash.h"
#include "sync/sync.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

/* A list of names ends here, which leaves room in an error for its cause. */
static const size_t NAMES_LENGTH = GW_ERROR_SIZE / 2;

/* The key under which `name` is, or would go; a collision moves on to another. */
static uint64_t key_of(const gw_sync *sync, const char *name)
{
    for (uint64_t key = gw_hash_text(0, name);; key++) {
        const uint32_t found = gw_map_get(&sync->names, key);
        if (found == 0 || strcmp(sync->tensors.at[found - 1].name, name) == 0)
            return key;
    }
}

gw_status gw_sync_check_index(const gw_sync *sync, int index)
{
    if (index >= 0 && (size_t)index < sync->tensors.count)
        return GW_OK;
    return gw_fail(GW_ERR_ARGUMENT, "tensor %d is not one of the sync's %zu", index,
                   sync->tensors.count);
}

gw_tensor *gw_sync_find(const gw_sync *sync, const char *name)
{
    const uint32_t found = gw_map_get(&sync->names, key_of(sync, name));
    return found != 0 ? &sync->tensors.at[found - 1] : NULL;
}

size_t gw_sync_name_tensors(const gw_sync *sync, gw_tensor_test holds, gw_text *text)
{
    size_t found = 0;
    size_t named = 0;

    for (size_t i = 0; i < sync->tensors.count; i++) {
        if (!holds(sync, &sync->tensors.at[i]))
            continue;
        found++;
        if (text->length < NAMES_LENGTH)
            gw_text_add(text, "%s\"%.100s\"", named++ > 0 ? ", " : "", sync->tensors.at[i].name);
    }
    if (found > named)
        gw_text_add(text, " and %zu more", found - named);
    return found;
}

static uintptr_t end_of(const gw_tensor *tensor)
{
    return (uintptr_t)tensor->data + tensor->count * gw_dtype_size(tensor->type);
}

/* Finds the tensor's place in the order of addresses, where it must not touch a neighbour. */
static gw_status find_gap(const gw_sync *sync, const gw_tensor *tensor, size_t *place)
{
    const gw_tensor *tensors = sync->tensors.at;
    size_t low = 0;

    for (size_t high = sync->addresses.count; low < high;) {
        const size_t middle = low + (high - low) / 2;
        if (end_of(&tensors[sync->addresses.at[middle]]) <= (uintptr_t)tensor->data)
            low = middle + 1;
        else
            high = middle;
    }
    *place = low;
    const gw_tensor *next = low < sync->addresses.count ? &tensors[sync->addresses.at[low]] : NULL;
    if (tensor->count > 0 && next != NULL && (uintptr_t)next->data < end_of(tensor))
        return gw_fail(GW_ERR_ARGUMENT, "its memory overlaps that of \"%.200s\"", next->name);
    return GW_OK;
}

static gw_status check_tensor(const gw_sync *sync, const char *name, const gw_tensor *tensor)
{
    const gw_options *options = &tensor->options;
    const gw_collective allreduce = {GW_ALLREDUCE, tensor->type, tensor->count};

    if (gw_dtype_is_integer(tensor->type))
        return gw_fail(GW_ERR_ARGUMENT, "a sync holds floats, not %s; allreduce integers instead",
                       gw_dtype_name(tensor->type));
    GW_TRY(gw_collective_check(&allreduce, sync->comm->size, options));
    if (sync->committed)
        return gw_fail(GW_ERR_STATE, "the sync has been committed");
    if (sync->tensors.count == INT_MAX)
        return gw_fail(GW_ERR_UNSUPPORTED, "the sync has too many tensors");
    if (gw_sync_find(sync, name) != NULL)
        return gw_fail(GW_ERR_ARGUMENT, "the sync already has a tensor of that name");
    if (tensor->count > 0 && tensor->data == NULL)
        return gw_fail(GW_ERR_ARGUMENT, "data is NULL");
    if ((uintptr_t)tensor->data % gw_dtype_size(tensor->type) != 0)
        return gw_fail(GW_ERR_ARGUMENT, "data is not aligned for %s", gw_dtype_name(tensor->type));
    return gw_sync_check_tensor_options(options, tensor->type);
}

static gw_status add(gw_sync *sync, const char *name, gw_tensor tensor, const char *options)
{
    gw_residence residence = sync->residence;
    size_t place = 0;

    GW_TRY(gw_options_parse(&tensor.options, options, GW_SCOPE_TENSOR));
    GW_TRY(check_tensor(sync, name, &tensor));
    GW_TRY(find_gap(sync, &tensor, &place));
    if (tensor.count > 0)
        GW_TRY(gw_residence_add(&residence, name, tensor.data));

    uint32_t *entry = gw_map_at(&sync->names, key_of(sync, name));
    if (entry == NULL || !gw_array_reserve(&sync->tensors, 1) ||
        !gw_array_reserve(&sync->addresses, 1) || (tensor.name = strdup(name)) == NULL)
        return gw_fail_memory("a tensor");

    if (tensor.count > 0) {
        size_t *at = &sync->addresses.at[place];
        memmove(at + 1, at, (sync->addresses.count++ - place) * sizeof *at);
        *at = sync->tensors.count;
        if (sync->residence.first_name == NULL)
            sync->residence = (gw_residence){residence.device, tensor.name};
    }
    sync->tensors.at[sync->tensors.count++] = tensor;
    *entry = (uint32_t)sync->tensors.count;
    return GW_OK;
}

gw_status gw_sync_add(gw_sync *sync, const char *name, void *data, size_t count, gw_dtype type,
                      const char *options, int *index)
{
    if (sync == NULL || name == NULL)
        return gw_fail(GW_ERR_ARGUMENT, "gw_sync_add: %s is NULL", sync == NULL ? "sync" : "name");

    const gw_tensor tensor = {.type = type, .count = count, .options = sync->options, .data = data};
    const gw_status status = add(sync, name, tensor, options);
    if (status != GW_OK)
        return gw_fail(status, "gw_sync_add \"%.200s\": %s", name, gw_last_error());
    if (index != NULL)
        *index = (int)sync->tensors.count - 1;
    return GW_OK;
}
