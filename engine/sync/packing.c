/* Packing a sync's tensors into buckets, in the order in which they were added. */
#include "base/dtype.h"
#include "base/hash.h"
#include "cuda/driver.h"
#include "sync/sync.h"

#include <stdlib.h>

/*
 * From here on, a tensor's own plan costs less than the host's copying it would. A GPU copies any
 * tensor in less time than the launches of its own plan take.
 */
static const size_t LARGE_BYTES = (size_t)256 << 10;

/* What `bucket=auto` stands for. A GPU's is DDP's, beside which a phase's fixed costs are small. */
static const size_t HOST_BUCKET = (size_t)4 << 20;
static const size_t GPU_BUCKET = (size_t)25 << 20;

/* The bucket that takes the tensor. NULL if memory runs out. */
static gw_bucket *bucket_for(const gw_sync *sync, gw_buckets *buckets, const gw_tensor *tensor,
                             bool for_gpus)
{
    gw_options shared = tensor->options;
    const gw_options *options = &shared;
    const bool local = gw_sync_is_local(sync);
    /* The progress of weights is a difference, which 16 bits would round. */
    const gw_dtype type = local ? gw_dtype_working(tensor->type) : tensor->type;
    const size_t size = gw_dtype_size(type);
    const size_t bytes = tensor->count * size;
    const size_t automatic = for_gpus ? GPU_BUCKET : HOST_BUCKET;
    const size_t most = options->bucket > 0 ? options->bucket : automatic;
    const bool alone = bytes >= most || (bytes >= LARGE_BYTES && !for_gpus);
    gw_text text = {0};

    shared.shape = (gw_tensor_shape){0};
    shared.staleness = sync->depth - 1;
    gw_options_describe(options, GW_SCOPE_TENSOR, &text);
    gw_codec_describe(options, &text);
    const uint64_t kind = gw_hash_text(type, text.chars);
    for (size_t i = buckets->count; !alone && i-- > 0;) {
        gw_bucket *open = &buckets->at[i];
        if (open->kind != kind || open->closed)
            continue;
        if (open->count * size + bytes <= most)
            return open;
        break;
    }

    const gw_bucket fresh = {.sync = sync,
                             .number = buckets->count,
                             .options = *options,
                             .type = type,
                             .kind = kind,
                             .closed = alone,
                             .is_copied = local || options->staleness > 0,
                             .state.comm = sync->comm};
    return gw_array_push(buckets, fresh) ? &buckets->at[fresh.number] : NULL;
}

/* Tensors that lie end to end in one allocation are their own bucket's memory. */
static bool lies_in_place(const gw_bucket *bucket, const gw_tensor *tensor)
{
    return (uintptr_t)tensor->data - (uintptr_t)bucket->data ==
               tensor->first * gw_dtype_size(tensor->type) &&
           gw_driver_locate(tensor->data).allocation == gw_driver_locate(bucket->data).allocation;
}

gw_status gw_sync_pack(const gw_sync *sync, bool for_gpus, gw_buckets *buckets)
{
    for (size_t i = 0; i < sync->tensors.count; i++) {
        gw_tensor *tensor = &sync->tensors.at[i];
        gw_bucket *bucket = bucket_for(sync, buckets, tensor, for_gpus);
        if (bucket == NULL || !gw_array_push(&bucket->indices, i) ||
            !gw_array_push(&bucket->ends, bucket->count + tensor->count) ||
            !gw_array_push(&bucket->columns, gw_options_columns(&tensor->options)))
            return gw_fail_memory("a sync's buckets");

        tensor->bucket = bucket->number;
        tensor->number = bucket->ends.count - 1;
        tensor->first = bucket->count;
        bucket->count += tensor->count;
        if (tensor->first == 0)
            bucket->data = tensor->data;
        bucket->is_copied |= tensor->count > 0 && !lies_in_place(bucket, tensor);
    }
    return GW_OK;
}

void gw_buckets_free(gw_buckets *buckets)
{
    for (size_t i = 0; i < buckets->count; i++) {
        gw_plan_free(buckets->at[i].plan);
        gw_codec_state_free(&buckets->at[i].state);
        free(buckets->at[i].indices.at);
        free(buckets->at[i].ends.at);
        free(buckets->at[i].columns.at);
    }
    free(buckets->at);
    *buckets = (gw_buckets){0};
}
