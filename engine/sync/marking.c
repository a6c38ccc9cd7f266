/* The first half of a step: its weight, and the marks that hand its tensors to the library. */
#include "base/dtype.h"
#include "runtime/trace/trace.h"
#include "sync/sync.h"

#include <inttypes.h>

/* The total over the most ranks, and a weight times their number, are still finite. */
static const double GREATEST_WEIGHT = 1e300;

gw_status gw_sync_set_weight(gw_sync *sync, double weight)
{
    GW_TRY(gw_sync_check_committed(sync));
    if (!(weight >= 0 && weight <= GREATEST_WEIGHT))
        return gw_fail(GW_ERR_ARGUMENT, "a weight is a number from 0 to 1e300, not %g", weight);
    if (gw_sync_is_in_step(sync))
        return gw_fail(GW_ERR_STATE,
                       "step %" PRIu64 " has begun; weight it before marking a tensor",
                       gw_sync_callers_step(sync));
    sync->next_weight = weight;
    return GW_OK;
}

/* Tensors of one bucket that have been marked in one call, and so share a mark on a GPU. */
typedef struct marks {
    size_t count;
    gw_tensor *last;
} marks;

static void copy_in(const gw_sync *sync, gw_memory in, const gw_tensor *tensor, uint64_t step)
{
    const gw_bucket *bucket = &sync->buckets.at[tensor->bucket];
    const gw_span span = gw_span_begin(in.comm, in.device, in.stream);

    for (gw_segment s = gw_segment_in_plan(bucket->plan, bucket->buffers.in, step, tensor->first,
                                           tensor->count);
         gw_segment_next(&s);)
        gw_memory_copy(in, s.data, (const char *)tensor->data + s.offset, s.bytes);
    gw_span_end_copy(&span, "copy in", tensor->name, step,
                     tensor->count * gw_dtype_size(tensor->type));
}

static void read_tensor(const gw_sync *sync, gw_memory in, const gw_tensor *tensor)
{
    if (gw_bucket_is_staged(&sync->buckets.at[tensor->bucket]) && sync->next_weight > 0)
        copy_in(sync, in, tensor, sync->step);
    if (sync->options.lookahead)
        gw_sync_estimate(sync, in, tensor);
}

/* A GPU reads all tensors of a full bucket with one launch, in the stream of its last mark. */
static void read_bucket(gw_sync *sync, const gw_bucket *bucket, const gw_tensor *last)
{
    gw_cuda_batch batch;
    const gw_memory in = gw_memory_batched(gw_sync_callers_memory(sync), &batch);

    gw_sync_follow_marks(bucket, sync->step, in);
    gw_sync_forget_marks(bucket, sync->step);
    for (size_t i = 0; i < bucket->indices.count; i++)
        read_tensor(sync, in, &sync->tensors.at[bucket->indices.at[i]]);
    gw_memory_flush(in);
    gw_sync_note_mark(sync, last, sync->step);
}

/* Once the step's last tensor is taken, another thread may end the step. */
static void take(gw_sync *sync, marks *m)
{
    if (m->count == 0)
        return;
    const uint64_t step = sync->step;
    gw_bucket *bucket = &sync->buckets.at[m->last->bucket];
    const bool on_gpu = sync->residence.device != NULL;

    gw_sync_begin(sync, sync->next_weight);
    gw_sync_note_mark(sync, m->last, step);
    if (!on_gpu)
        read_tensor(sync, (gw_memory){sync->comm}, m->last);
    if (atomic_fetch_sub(&bucket->unmarked, m->count) == m->count) {
        if (on_gpu && gw_bucket_is_staged(bucket))
            read_bucket(sync, bucket, m->last);
        gw_sync_fill(sync, bucket, step);
        gw_progress_nudge(sync->comm);
    }
    m->count = 0;
}

/* The host takes each tensor at once, so that a bucket travels while the next is copied. */
static void add(gw_sync *sync, marks *m, gw_tensor *tensor)
{
    const uint64_t step = sync->step;

    if (sync->next_weight == 0 && atomic_exchange(&tensor->taken_unread, step + 1) == step + 1)
        return;
    if (m->count > 0 && m->last->bucket != tensor->bucket)
        take(sync, m);
    *m = (marks){m->count + 1, tensor};
    if (sync->residence.device == NULL)
        take(sync, m);
}

static gw_status mark(gw_sync *sync, marks *m, int index)
{
    GW_TRY(gw_sync_check_index(sync, index));

    gw_tensor *tensor = &sync->tensors.at[index];
    const uint64_t step = gw_sync_callers_step(sync);
    if (atomic_exchange(&tensor->marked, step + 1) == step + 1)
        return gw_fail(GW_ERR_STATE, "tensor \"%.200s\" was marked twice in step %" PRIu64,
                       tensor->name, step);
    /* Weights stay the caller's until the wait, which may have to update them first. */
    if (gw_sync_is_local(sync))
        sync->local.begun = step + 1;
    else
        add(sync, m, tensor);
    return GW_OK;
}

gw_status gw_sync_ready_many(gw_sync *sync, const int *indices, size_t count)
{
    gw_status status = gw_sync_check_committed(sync);
    marks m = {0};

    if (status == GW_OK && indices == NULL && count > 0)
        return gw_fail(GW_ERR_ARGUMENT, "indices is NULL");
    for (size_t i = 0; status == GW_OK && i < count; i++)
        status = mark(sync, &m, indices[i]);
    take(sync, &m);
    return status;
}

gw_status gw_sync_ready(gw_sync *sync, int index)
{
    return gw_sync_ready_many(sync, &index, 1);
}

void gw_sync_mark_rest(gw_sync *sync)
{
    const uint64_t step = sync->step;
    marks m = {0};

    if (sync->tensors.count == 0)
        gw_sync_begin(sync, sync->next_weight);
    for (size_t i = 0; i < sync->tensors.count; i++) {
        gw_tensor *tensor = &sync->tensors.at[i];
        /* Not an exchange: the next step's marks may come before this loop has ended. */
        uint_fast64_t last = tensor->marked;
        if (last <= step && atomic_compare_exchange_strong(&tensor->marked, &last, step + 1))
            add(sync, &m, tensor);
    }
    take(sync, &m);
}

static bool is_unmarked(const gw_sync *sync, const gw_tensor *tensor)
{
    return sync->next_weight > 0 && tensor->marked != gw_sync_callers_step(sync) + 1;
}

bool gw_sync_finish_marking(gw_sync *sync, gw_text *unmarked)
{
    marks m = {0};

    if (gw_sync_is_local(sync))
        return gw_sync_name_tensors(sync, is_unmarked, unmarked) == 0;
    for (size_t i = 0; sync->next_weight == 0 && i < sync->tensors.count; i++)
        add(sync, &m, &sync->tensors.at[i]);
    take(sync, &m);
    if (sync->tensors.count == 0)
        gw_sync_begin(sync, sync->next_weight);
    return gw_sync_is_filled(sync) || gw_sync_name_tensors(sync, is_unmarked, unmarked) == 0;
}

void gw_sync_open_marking(gw_sync *sync)
{
    for (size_t i = 0; i < sync->buckets.count; i++)
        sync->buckets.at[i].unmarked = sync->buckets.at[i].ends.count;
    sync->next_weight = 1;
}
