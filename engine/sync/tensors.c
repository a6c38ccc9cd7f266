/* Adding tensors to a sync, and packing them into buckets. */
#include "base/dtype.h"
#include "base/hash.h"
#include "runtime/cuda/driver.h"
#include "sync/sync.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

/* From here on, a tensor's own plan costs less than the host's copying it would. */
static const size_t LARGE_BYTES = (size_t)256 << 10;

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

static gw_status check_tensor(const gw_sync *sync, const char *name, const gw_tensor *tensor,
                              const gw_options *options)
{
    const gw_collective allreduce = {GW_ALLREDUCE, tensor->type, tensor->count};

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
    if (options->staleness > 0 && (options->op == GW_REDUCE_MAX || options->op == GW_REDUCE_MIN))
        return gw_fail(GW_ERR_OPTION, "op=%s cannot be stale: late results are added up",
                       gw_options_choice("op", (int)options->op));
    return GW_OK;
}

/* The bucket that takes the tensor, with room for it. NULL if memory runs out. */
static gw_bucket *bucket_for(gw_sync *sync, const gw_tensor *tensor, const gw_options *options,
                             size_t large)
{
    const size_t size = gw_dtype_size(tensor->type);
    const bool alone = tensor->count * size >= GW_MIN(large, options->bucket);
    gw_text text = {0};

    gw_options_describe(options, GW_SCOPE_TENSOR, &text);
    gw_codec_describe(options, &text);
    const uint64_t kind = gw_hash_text(tensor->type, text.chars);
    for (size_t i = sync->buckets.count; !alone && i-- > 0;) {
        gw_bucket *open = &sync->buckets.at[i];
        if (open->kind != kind || open->closed)
            continue;
        if ((open->count + tensor->count) * size > options->bucket)
            break;
        return gw_array_reserve(&open->ends, 1) ? open : NULL;
    }

    gw_bucket fresh = {.sync = sync,
                       .number = sync->buckets.count,
                       .options = *options,
                       .type = tensor->type,
                       .kind = kind,
                       .closed = alone};
    if (!gw_array_reserve(&sync->buckets, 1) || !gw_array_reserve(&fresh.ends, 1))
        return NULL;
    sync->buckets.at[sync->buckets.count] = fresh;
    return &sync->buckets.at[sync->buckets.count++];
}

static void put(const gw_sync *sync, gw_bucket *bucket, gw_tensor *tensor)
{
    tensor->bucket = (size_t)(bucket - sync->buckets.at);
    tensor->first = bucket->count;
    bucket->count += tensor->count;
    bucket->ends.at[bucket->ends.count++] = bucket->count;
    bucket->staged |= bucket->options.staleness > 0;
    if (tensor->count == 0)
        return;

    /* Tensors that lie end to end in one allocation are their own bucket's memory. */
    if (tensor->first == 0)
        bucket->data = tensor->data;
    bucket->staged |=
        (uintptr_t)tensor->data - (uintptr_t)bucket->data !=
            tensor->first * gw_dtype_size(tensor->type) ||
        gw_driver_locate(tensor->data).allocation != gw_driver_locate(bucket->data).allocation;
}

void gw_sync_free_packing(gw_sync *sync)
{
    for (size_t i = 0; i < sync->buckets.count; i++)
        free(sync->buckets.at[i].ends.at);
    free(sync->buckets.at);
    free(sync->tensors.at);
}

gw_status gw_sync_pack_tightly(const gw_sync *sync, gw_sync *packed)
{
    gw_tensor *tensors = gw_zeroed(sync->tensors.capacity, sizeof *tensors);
    size_t done = 0;

    *packed = (gw_sync){.tensors = {.at = tensors}};
    for (; tensors != NULL && done < sync->tensors.count; done++) {
        gw_tensor *tensor = memcpy(&tensors[done], &sync->tensors.at[done], sizeof *tensor);
        const gw_bucket *loose = &sync->buckets.at[tensor->bucket];
        gw_bucket *bucket = bucket_for(packed, tensor, &loose->options, SIZE_MAX);
        if (bucket == NULL)
            break;
        bucket->sync = loose->sync;
        put(packed, bucket, tensor);
    }
    if (tensors != NULL && done == sync->tensors.count)
        return GW_OK;
    return gw_fail_memory("a sync's buckets");
}

static gw_status append(gw_sync *sync, const char *name, gw_tensor tensor,
                        const gw_options *options, size_t place)
{
    uint32_t *entry = gw_map_at(&sync->names, key_of(sync, name));
    gw_bucket *bucket = NULL;

    tensor.name = strdup(name);
    if (entry != NULL && tensor.name != NULL && gw_array_reserve(&sync->tensors, 1) &&
        gw_array_reserve(&sync->addresses, 1))
        bucket = bucket_for(sync, &tensor, options, LARGE_BYTES);
    if (bucket == NULL) {
        free(tensor.name);
        return gw_fail_memory("a tensor");
    }

    put(sync, bucket, &tensor);
    if (tensor.count > 0) {
        size_t *at = &sync->addresses.at[place];
        memmove(at + 1, at, (sync->addresses.count++ - place) * sizeof *at);
        *at = sync->tensors.count;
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

    const gw_tensor tensor = {.data = data, .count = count, .type = type};
    gw_options parsed = sync->options;
    gw_residence residence = sync->residence;
    size_t place = 0;

    gw_status status = gw_options_parse(&parsed, options, GW_SCOPE_TENSOR);
    if (status == GW_OK)
        status = check_tensor(sync, name, &tensor, &parsed);
    if (status == GW_OK)
        status = find_gap(sync, &tensor, &place);
    if (status == GW_OK && count > 0)
        status = gw_residence_add(&residence, name, data);
    if (status == GW_OK)
        status = append(sync, name, tensor, &parsed, place);
    if (status != GW_OK)
        return gw_fail(status, "gw_sync_add \"%.200s\": %s", name, gw_last_error());
    if (count > 0 && sync->residence.first_name == NULL)
        sync->residence = (gw_residence){residence.device, gw_sync_find(sync, name)->name};
    if (index != NULL)
        *index = (int)sync->tensors.count - 1;
    return GW_OK;
}
