/* The calls that wait: the end of a step, the drain, and the pause that other calls need. */
#include "base/clock.h"
#include "sync/sync.h"

#include <inttypes.h>
#include <math.h>

/* Far more than a waiting peer needs to hear of a timeout and to answer. */
static const double ANSWER_SECONDS = 0.5;

gw_status gw_sync_check_committed(const gw_sync *sync)
{
    if (sync == NULL)
        return gw_fail(GW_ERR_ARGUMENT, "sync is NULL");
    if (!sync->committed)
        return gw_fail(GW_ERR_STATE, "the sync has not been committed; call gw_sync_commit first");
    if (sync->error.status != GW_OK)
        return gw_fail(GW_ERR_STATE, "the sync can only be destroyed: %s", sync->error.text);
    return sync->comm->failed ? gw_comm_check(sync->comm) : gw_fork_check();
}

gw_status gw_sync_check(const gw_sync *sync)
{
    GW_TRY(gw_sync_check_committed(sync));
    return gw_comm_check_thread(sync->comm);
}

typedef struct goal {
    gw_sync *sync;
    uint64_t steps;    /* that must have been collected */
    bool ends_current; /* and the current one filled */
} goal;

static bool is_reached(void *context)
{
    const goal *g = context;
    const bool whole = gw_sync_collect(g->sync);

    /* A step that has failed is reported once it is due, so all ranks meet it in the same call. */
    return (!whole || g->sync->collected >= g->steps) &&
           (!g->ends_current || g->sync->comm->failed || gw_sync_is_filled(g->sync));
}

static const char *noun_for_step(const gw_sync *sync)
{
    return gw_sync_is_local(sync) ? "exchange" : "step";
}

static void describe_goal(void *context, gw_text *text)
{
    const gw_sync *sync = ((const goal *)context)->sync;
    gw_text_add(text, "%s %" PRIu64 " of a sync", noun_for_step(sync), sync->collected);
}

void gw_sync_check_step_is_coming(const gw_sync *sync, uint64_t step)
{
    gw_check_step_is_coming(sync->comm, (gw_step_id){sync->first_tag, step},
                            gw_sync_is_local(sync) ? "a sync's exchanges" : "a sync");
}

static void check_peers(void *context)
{
    const goal *g = context;

    if (g->sync->collected < g->steps)
        gw_sync_check_step_is_coming(g->sync, g->sync->collected);
}

static gw_waiting waiting_for(goal *g)
{
    return (gw_waiting){g->sync->comm,
                        g->sync->options.timeout,
                        is_reached,
                        describe_goal,
                        g,
                        .on_silence = check_peers};
}

static bool was_cut_short(const gw_sync *sync, const gw_tensor *tensor)
{
    const gw_plan *plan = sync->buckets.at[tensor->bucket].plan;
    return plan->error.status != GW_OK && plan->error_step <= sync->collected;
}

static const gw_error *codec_failure(const gw_sync *sync)
{
    const gw_bucket *bucket = sync->buckets.at;

    while (bucket->plan->error.status == GW_OK)
        bucket++;
    return &bucket->plan->error;
}

static gw_status report(const gw_sync *sync, const gw_error *failure)
{
    gw_text names = {0};
    gw_text text = {0};

    if (gw_sync_name_tensors(sync, was_cut_short, &names) > 0)
        gw_text_add(&text, "%s %" PRIu64 " did not exchange %s: ", noun_for_step(sync),
                    sync->collected, names.chars);
    gw_text_add(&text, "%s", failure->text);
    if (failure->status == GW_ERR_TIMEOUT && sync->comm->size > 2)
        gw_comm_name_silent(sync->comm, GW_MIN(ANSWER_SECONDS, sync->options.timeout), &text);
    return gw_fail(failure->status, "%s", text.chars);
}

void gw_sync_count_wait(gw_sync *sync, double start)
{
    sync->counters[GW_SYNC_WAIT_NANOSECONDS] += (uint64_t)(1e9 * (gw_now() - start));
}

static gw_status wait_for(goal g)
{
    const gw_waiting waiting = waiting_for(&g);
    const double start = gw_now();

    /* Even a wait that is already over may be the transfers' only chance to move. */
    while (gw_progress_poll())
        ;
    gw_wait(&waiting);
    g.sync->watch = (gw_watch){0};
    gw_sync_count_wait(g.sync, start);
    if (g.sync->comm->failed)
        return report(g.sync, &g.sync->comm->failure);
    if (g.sync->collected < g.steps)
        gw_error_keep(&g.sync->error, report(g.sync, codec_failure(g.sync)));
    return gw_error_raise(&g.sync->error);
}

static goal end_of_step(gw_sync *sync)
{
    const uint64_t ended = sync->step + 1;
    return (goal){sync, ended - GW_MIN(ended, sync->options.staleness), true};
}

gw_status gw_sync_await_ended(gw_sync *sync)
{
    return wait_for((goal){sync, sync->step});
}

static gw_status end_step(gw_sync *sync)
{
    const goal g = end_of_step(sync);

    GW_TRY(wait_for(g));
    GW_TRY(gw_sync_deliver(sync, g.steps));
    sync->step++;
    sync->may_undo = true;
    return GW_OK;
}

gw_status gw_sync_wait(gw_sync *sync)
{
    gw_text unmarked = {0};

    GW_TRY(gw_sync_check(sync));
    if (!gw_sync_finish_marking(sync, &unmarked))
        return gw_fail(GW_ERR_STATE, "rank %d has not marked %s ready in step %" PRIu64,
                       gw_comm_known_as(sync->comm, sync->comm->rank), unmarked.chars,
                       gw_sync_callers_step(sync));

    GW_TRY(gw_sync_is_local(sync) ? gw_local_end_step(sync) : end_step(sync));
    sync->counters[GW_SYNC_GREATEST_LAG] =
        GW_MAX(sync->counters[GW_SYNC_GREATEST_LAG], gw_sync_lag(sync));
    gw_sync_open_marking(sync);
    return GW_OK;
}

gw_status gw_sync_test(gw_sync *sync, int *done)
{
    gw_text unmarked = {0};

    GW_TRY(done != NULL ? gw_sync_check(sync) : gw_fail(GW_ERR_ARGUMENT, "done is NULL"));

    *done = 0;
    const bool marked = gw_sync_finish_marking(sync, &unmarked);
    /* Earlier steps move on, even if this call has nothing to wait for. */
    gw_progress_poll();
    if (!marked)
        return GW_OK;
    goal g = end_of_step(sync);
    if (gw_sync_is_local(sync))
        g = gw_local_must_wait(sync) ? (goal){sync, sync->step} : (goal){sync, 0};
    const gw_waiting waiting = waiting_for(&g);
    *done = gw_wait_once(&waiting, &sync->watch);
    return sync->comm->failed ? wait_for(g) : GW_OK;
}

static void find_failure(const gw_sync *sync, uint64_t step, gw_kernel_failure *first)
{
    for (size_t i = 0; first->result == 0 && i < sync->buckets.count; i++) {
        const gw_plan *plan = sync->buckets.at[i].plan;
        const gw_kernel_failure *failure = &plan->slots[step % plan->depth].failure;
        if (failure->node != UINT32_MAX)
            *first = *failure;
    }
}

bool gw_sync_has_arrived(gw_sync *sync, gw_arrival *arrival)
{
    const uint64_t due = end_of_step(sync).steps;

    if (sync->finished < due || !gw_sync_is_filled(sync))
        return false;
    *arrival = (gw_arrival){0};
    for (uint64_t step = sync->delivered; step < due; step++)
        arrival->nonfinite |= gw_sync_step_at(sync, step)->nonfinite;
    for (uint64_t step = sync->collected; step < due; step++)
        find_failure(sync, step, &arrival->failure);
    return true;
}

gw_signature gw_sync_signature(gw_sync *sync, const char *call, const char *name)
{
    gw_signature signature = gw_signature_make(call, name);
    gw_signature_add_number(&signature, "the sync's number", sync->number);
    gw_signature_add_number(&signature, "the step", gw_sync_callers_step(sync));
    if (sync->committed)
        signature.next_step = (gw_step_id){sync->first_tag, sync->step + gw_sync_is_filled(sync)};
    return signature;
}

gw_status gw_sync_check_between_steps(const gw_sync *sync, const char *call)
{
    if (!gw_sync_is_in_step(sync))
        return GW_OK;
    return gw_fail(GW_ERR_STATE, "%s: step %" PRIu64 " is open; call gw_sync_wait first", call,
                   gw_sync_callers_step(sync));
}

gw_status gw_sync_pause(gw_sync *sync, const char *call)
{
    GW_TRY(gw_sync_check_between_steps(sync, call));
    GW_TRY(gw_sync_await_ended(sync));
    return gw_sync_finish_on_gpu(sync);
}

static gw_status agree_and_collect(gw_sync *sync, gw_status status, const gw_signature *signature)
{
    if (status == GW_OK)
        status = gw_sync_check_between_steps(sync, gw_signature_title(signature).chars);
    const double start = gw_now();
    status = gw_negotiate(sync->comm, status, signature, sync->options.timeout, NULL);
    gw_sync_count_wait(sync, start);
    sync->may_undo &= status != GW_OK;
    /* A peer that missed the negotiation may have stalled in a step, which is then named. */
    return status == GW_OK || sync->comm->failed ? gw_sync_await_ended(sync) : status;
}

gw_status gw_sync_settle(gw_sync *sync, gw_status status, const gw_signature *signature)
{
    GW_TRY(agree_and_collect(sync, status, signature));
    return gw_sync_finish_on_gpu(sync);
}

gw_status gw_sync_drain(gw_sync *sync)
{
    GW_TRY(gw_sync_check(sync));
    if (gw_sync_is_local(sync))
        return gw_local_drain(sync);

    const gw_signature signature = gw_sync_signature(sync, "gw_sync_drain", NULL);
    GW_TRY(agree_and_collect(sync, GW_OK, &signature));
    return gw_sync_deliver_all(sync);
}

void gw_sync_resume_at(gw_sync *sync, uint64_t step, uint64_t delivered)
{
    sync->begun = step;
    sync->finished = step;
    sync->step = sync->collected = step;
    sync->delivered = sync->first_delivered = delivered;
    for (uint64_t loaded = delivered; loaded < step; loaded++) {
        gw_sync_step *its = gw_sync_step_at(sync, loaded);
        its->bound = its->weight == 0 ? 0 : INFINITY;
    }
    for (size_t i = 0; i < sync->buckets.count; i++)
        gw_plan_resume_at(sync->buckets.at[i].plan, step);
    for (size_t i = 0; i < sync->tensors.count; i++) {
        sync->tensors.at[i].marked = 0;
        sync->tensors.at[i].taken_unread = 0;
    }
    gw_sync_open_marking(sync);
}
