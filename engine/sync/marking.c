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

enum {
    MOST_MARKS = 128
};

/* Marked tensors that are taken together, so that a GPU copies them with one launch. */
typedef struct marks {
    size_t count;
    gw_tensor **at; /* with room for MOST_MARKS */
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

/* Once the step's last tensor is taken, another thread may end the step. */
static void take(gw_sync *sync, marks *m)
{
    if (m->count == 0)
        return;
    const uint64_t step = sync->step;
    gw_cuda_batch batch;
    const gw_memory in = gw_memory_batched(gw_sync_callers_memory(sync), &batch);

    gw_sync_begin(sync, sync->next_weight);
    for (size_t i = 0; i < m->count; i++) {
        if (sync->buckets.at[m->at[i]->bucket].staged && sync->next_weight > 0)
            copy_in(sync, in, m->at[i], step);
        if (sync->options.lookahead)
            gw_sync_estimate(sync, in, m->at[i]);
    }
    gw_memory_flush(in);

    for (size_t i = 0; i < m->count; i++) {
        gw_bucket *bucket = &sync->buckets.at[m->at[i]->bucket];
        if (i == 0 || m->at[i - 1]->bucket != bucket->number)
            gw_sync_fence_mark(sync, m->at[i], step);
        if (--bucket->unmarked == 0) {
            gw_sync_fill(sync, bucket, step);
            gw_progress_nudge(sync->comm);
        }
    }
    m->count = 0;
}

/* The host takes each tensor at once, so that a bucket travels while the next is copied. */
static void add(gw_sync *sync, marks *m, gw_tensor *tensor)
{
    const uint64_t step = sync->step;

    if (sync->next_weight == 0 && atomic_exchange(&tensor->taken_unread, step + 1) == step + 1)
        return;
    m->at[m->count++] = tensor;
    if (sync->residence.device == NULL || m->count == MOST_MARKS)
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
    gw_tensor *room[MOST_MARKS];
    marks m = {0, room};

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
    gw_tensor *room[MOST_MARKS];
    marks m = {0, room};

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
    gw_tensor *room[MOST_MARKS];
    marks m = {0, room};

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
