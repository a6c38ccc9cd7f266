/* The caller's side of a step: marking, waiting and delivery. */
#include "api/sync.h"
#include "base/clock.h"
#include "codelets/values.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    TENSORS_NAMED = 6
};

static gw_status check_committed(const gw_sync *sync)
{
    if (sync == NULL)
        return gw_fail(GW_ERR_ARGUMENT, "sync is NULL");
    if (!sync->committed)
        return gw_fail(GW_ERR_STATE, "the sync has not been committed; call gw_sync_commit first");
    return sync->team->failed ? gw_team_check(sync->team) : GW_OK;
}

gw_status gw_sync_check(const gw_sync *sync)
{
    const gw_status status = check_committed(sync);
    return status == GW_OK ? gw_mpi_check() : status;
}

static bool is_unmarked(const gw_sync *sync, const gw_tensor *tensor)
{
    return tensor->marked != sync->step + 1;
}

static bool was_cut_short(const gw_sync *sync, const gw_tensor *tensor)
{
    const gw_plan *plan = sync->buckets.at[tensor->bucket].plan;
    return plan->error.status != GW_OK && plan->error_step <= sync->collected;
}

/* Lists the tensors of which `holds` is true, and returns how many there are. */
static size_t name_tensors(const gw_sync *sync, bool (*holds)(const gw_sync *, const gw_tensor *),
                           gw_text *text)
{
    size_t found = 0;

    for (size_t i = 0; i < sync->tensors.count; i++)
        if (holds(sync, &sync->tensors.at[i]) && found++ < TENSORS_NAMED)
            gw_text_add(text, "%s\"%.80s\"", found > 1 ? ", " : "", sync->tensors.at[i].name);
    if (found > TENSORS_NAMED)
        gw_text_add(text, " and %zu more", found - TENSORS_NAMED);
    return found;
}

/* Marking */

gw_status gw_sync_weight(gw_sync *sync, double weight)
{
    const gw_status status = check_committed(sync);
    if (status != GW_OK)
        return status;
    if (!isfinite(weight) || weight < 0 || weight > 1e300)
        return gw_fail(GW_ERR_ARGUMENT, "a weight is a number from 0 to 1e300");
    if (sync->begun > sync->step)
        return gw_fail(GW_ERR_STATE,
                       "step %" PRIu64 " has begun; weight it before marking a tensor", sync->step);
    sync->next_weight = weight;
    return GW_OK;
}

/* False if the tensor had been marked. */
static bool mark(gw_sync *sync, gw_tensor *tensor)
{
    gw_bucket *bucket = &sync->buckets.at[tensor->bucket];
    const uint64_t step = sync->step;

    if (atomic_exchange(&tensor->marked, step + 1) == step + 1)
        return false;
    gw_sync_begin(sync);
    if (bucket->staged && sync->next_weight > 0)
        for (gw_stretch s = gw_tensor_walk(sync, tensor, step); gw_stretch_next(&s);)
            memcpy(s.data, (const char *)tensor->data + s.offset, s.bytes);
    if (--bucket->unmarked == 0) {
        gw_sync_fill(sync, bucket);
        gw_progress_nudge();
    }
    return true;
}

gw_status gw_sync_ready(gw_sync *sync, int index)
{
    const gw_status status = check_committed(sync);
    if (status != GW_OK)
        return status;
    if (index < 0 || (size_t)index >= sync->tensors.count)
        return gw_fail(GW_ERR_ARGUMENT, "tensor %d is not one of the sync's %zu", index,
                       sync->tensors.count);
    if (!mark(sync, &sync->tensors.at[index]))
        return gw_fail(GW_ERR_STATE, "tensor \"%.200s\" was marked twice in step %" PRIu64,
                       sync->tensors.at[index].name, sync->step);
    return GW_OK;
}

/* Does what marking is left to the library, and names the tensors that the caller has not marked.
 */
static size_t finish_marking(gw_sync *sync, gw_text *unmarked)
{
    for (size_t i = 0; sync->next_weight == 0 && i < sync->tensors.count; i++)
        mark(sync, &sync->tensors.at[i]);
    if (sync->tensors.count == 0)
        gw_sync_begin(sync);
    return gw_sync_is_filled(sync) ? 0 : name_tensors(sync, is_unmarked, unmarked);
}

/* Waiting */

typedef struct goal {
    gw_sync *sync;
    uint64_t steps;    /* that must have been collected */
    bool ends_current; /* and the current one filled */
} goal;

static bool retire_everywhere(gw_sync *sync, uint64_t step, bool *whole)
{
    bool ended = gw_plan_retire(sync->roll_call, step);

    *whole = sync->roll_call->error.status == GW_OK;
    for (size_t i = 0; ended && i < sync->buckets.count; i++) {
        ended = gw_plan_retire(sync->buckets.at[i].plan, step);
        *whole &= sync->buckets.at[i].plan->error.status == GW_OK;
    }
    return ended;
}

/* Collects the finished steps. Returns false at one that the team's failure cut short. */
static bool collect(gw_sync *sync)
{
    bool whole = true;

    while (sync->collected < sync->finished && retire_everywhere(sync, sync->collected, &whole)) {
        if (!whole)
            return false;
        for (size_t i = 0; i < sync->buckets.count; i++) {
            sync->counters[GW_SYNC_RAW_BYTES] += sync->buckets.at[i].buffers.raw_bytes_sent;
            sync->counters[GW_SYNC_BYTES_SENT] += sync->buckets.at[i].bytes_sent;
        }
        sync->collected++;
    }
    return true;
}

static bool is_reached(void *context)
{
    const goal *g = context;
    const bool whole = collect(g->sync);

    if (g->sync->team->failed)
        return !whole || g->sync->collected >= g->steps;
    return g->sync->collected >= g->steps && (!g->ends_current || gw_sync_is_filled(g->sync));
}

static void describe_goal(void *context, gw_text *text)
{
    const gw_sync *sync = ((const goal *)context)->sync;
    gw_text_add(text, "step %" PRIu64 " of a sync", sync->collected);
}

static gw_waiting waiting_for(goal *g)
{
    return (gw_waiting){g->sync->team, g->sync->options.timeout, is_reached, describe_goal, g};
}

static gw_status report_failure(const gw_sync *sync)
{
    const gw_error *failure = &sync->team->failure;
    gw_text names = {0};

    if (name_tensors(sync, was_cut_short, &names) == 0)
        return gw_error_raise(failure);
    return gw_fail(failure->status, "step %" PRIu64 " did not exchange %s: %s", sync->collected,
                   names.chars, failure->text);
}

static gw_status reach(goal g)
{
    const gw_waiting waiting = waiting_for(&g);
    const double start = gw_now();

    /* Even a wait that is already over may be MPI's only chance to move. */
    while (gw_transport_progress())
        ;
    gw_wait(&waiting);
    g.sync->watch = (gw_watch){0};
    g.sync->counters[GW_SYNC_WAIT_NANOSECONDS] += (uint64_t)(1e9 * (gw_now() - start));
    return g.sync->team->failed ? report_failure(g.sync) : GW_OK;
}

static goal end_of_step(gw_sync *sync)
{
    const uint64_t ended = sync->step + 1;
    return (goal){sync, ended - GW_MIN(ended, sync->options.staleness), true};
}

/* Delivery */

static bool stands(const gw_sync *sync, uint64_t step)
{
    return sync->options.nonfinite != GW_NONFINITE_SKIP || !gw_sync_step_at(sync, step)->nonfinite;
}

static void deliver_tensor(const gw_sync *sync, gw_tensor *tensor, uint64_t end)
{
    const bool staged = sync->buckets.at[tensor->bucket].staged;
    bool any = false;

    for (uint64_t step = sync->delivered; step < end; step++) {
        if (!stands(sync, step))
            continue;
        for (gw_stretch s = gw_tensor_walk(sync, tensor, step); staged && gw_stretch_next(&s);) {
            char *to = (char *)tensor->data + s.offset;
            if (any)
                gw_values_add(tensor->type, s.count, to, s.data, 1);
            else
                memcpy(to, s.data, s.bytes);
        }
        any = true;
    }
    if (!any) {
        gw_values_fill(tensor->type, tensor->count, tensor->data, 0);
    } else if (tensor->carry != NULL) {
        gw_values_add(tensor->type, tensor->count, tensor->data, tensor->carry, 1);
        free(tensor->carry);
        tensor->carry = NULL;
    }
}

static void deliver(gw_sync *sync, uint64_t end)
{
    for (size_t i = 0; i < sync->tensors.count; i++)
        deliver_tensor(sync, &sync->tensors.at[i], end);

    sync->first_delivered = sync->delivered;
    for (gw_step_info *info = sync->infos; sync->delivered < end; info++) {
        const gw_sync_step *step = gw_sync_step_at(sync, sync->delivered++);
        *info = (gw_step_info){step->weight, step->nonfinite};
        sync->counters[GW_SYNC_NONFINITE_STEPS] += (uint64_t)info->nonfinite;
    }
}

static void open_marking(gw_sync *sync)
{
    for (size_t i = 0; i < sync->buckets.count; i++)
        sync->buckets.at[i].unmarked = sync->buckets.at[i].ends.count;
    sync->next_weight = 1;
}

/* The calls */

gw_status gw_sync_wait(gw_sync *sync)
{
    gw_text unmarked = {0};
    gw_status status = gw_sync_check(sync);
    if (status != GW_OK)
        return status;
    if (finish_marking(sync, &unmarked) > 0)
        return gw_fail(GW_ERR_STATE, "rank %d has not marked %s ready in step %" PRIu64,
                       sync->team->rank, unmarked.chars, sync->step);

    const goal g = end_of_step(sync);
    status = reach(g);
    if (status != GW_OK)
        return status;
    deliver(sync, sync->options.lag == GW_LAG_BOUNDED ? sync->collected
                                                      : GW_MAX(g.steps, sync->delivered));
    sync->step++;
    sync->counters[GW_SYNC_GREATEST_LAG] =
        GW_MAX(sync->counters[GW_SYNC_GREATEST_LAG], sync->step - sync->delivered);
    open_marking(sync);
    return GW_OK;
}

gw_status gw_sync_test(gw_sync *sync, int *done)
{
    gw_text unmarked = {0};
    const gw_status status =
        done != NULL ? gw_sync_check(sync) : gw_fail(GW_ERR_ARGUMENT, "done is NULL");
    if (status != GW_OK)
        return status;

    *done = 0;
    if (finish_marking(sync, &unmarked) > 0) {
        /* No peer is being waited for yet, so no clock runs. */
        gw_transport_progress();
        return GW_OK;
    }
    goal g = end_of_step(sync);
    const gw_waiting waiting = waiting_for(&g);
    *done = gw_wait_once(&waiting, &sync->watch);
    return sync->team->failed ? reach(g) : GW_OK;
}

gw_motion gw_sync_motion(const gw_sync *sync, const char *call, const char *name)
{
    gw_motion motion = gw_motion_make(call, name);
    gw_motion_add_number(&motion, "the sync's number", sync->number);
    gw_motion_add_number(&motion, "the step", sync->step);
    return motion;
}

gw_status gw_sync_settle(gw_sync *sync, gw_status status, const gw_motion *motion)
{
    if (status == GW_OK && sync->begun > sync->step) {
        gw_text call = {0};
        gw_motion_describe(motion, &call);
        status = gw_fail(GW_ERR_STATE, "%s: step %" PRIu64 " is open; call gw_sync_wait first",
                         call.chars, sync->step);
    }
    status = gw_vote(sync->team, status, motion, sync->options.timeout, NULL);
    return status == GW_OK ? reach((goal){sync, sync->step, false}) : status;
}

gw_status gw_sync_drain(gw_sync *sync)
{
    gw_status status = gw_sync_check(sync);
    if (status != GW_OK)
        return status;

    const gw_motion motion = gw_sync_motion(sync, "gw_sync_drain", NULL);
    status = gw_sync_settle(sync, GW_OK, &motion);
    if (status == GW_OK)
        deliver(sync, sync->step);
    return status;
}

void gw_sync_resume_at(gw_sync *sync, uint64_t step, uint64_t delivered)
{
    sync->begun = step;
    sync->finished = step;
    sync->step = sync->collected = step;
    sync->delivered = sync->first_delivered = delivered;
    sync->roll_call->started = sync->roll_call->retired = step;
    for (size_t i = 0; i < sync->buckets.count; i++)
        sync->buckets.at[i].plan->started = sync->buckets.at[i].plan->retired = step;
    for (size_t i = 0; i < sync->tensors.count; i++)
        sync->tensors.at[i].marked = 0;
    open_marking(sync);
}
