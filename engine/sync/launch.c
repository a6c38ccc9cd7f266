/*
 * Launching a sync's plans as their conditions come true. All of this runs on whichever thread
 * made the last one true, and none of it waits.
 */
#include "base/float_mode.h"
#include "runtime/trace/trace.h"
#include "sync/sync.h"

/* Steps may end out of order, but finish in it. */
static void end_one(gw_sync *sync, uint64_t step)
{
    gw_sync_step_at(sync, step)->running--;
    while (sync->finished < sync->begun && gw_sync_step_at(sync, sync->finished)->running == 0)
        sync->finished++;
}

/*
 * A stream that waits for marks holds up all that is behind it. That is any stream with which it
 * shares one of the GPU's few hardware queues, so only one waits at a time. With steps in flight it
 * would be the bucket's earlier ones too, so then the host waits instead.
 */
static bool host_awaits_marks(const gw_sync *sync)
{
    return sync->residence.device != NULL && sync->depth > 1;
}

static gw_launch_action decide(gw_launch *launch)
{
    const gw_bucket_launch *its = (gw_bucket_launch *)launch;
    const gw_bucket *bucket = its->bucket;
    const uint64_t number = its->step;
    gw_sync *sync = its->sync;
    const gw_sync_step *step = gw_sync_step_at(sync, number);

    /* Undoing a step changes what the next one starts from, so that one waits. */
    if (!step->weighed || (sync->undoable && sync->finished != number) || its->is_fenced ||
        sync->gpu.is_entering)
        return GW_LAUNCH_WAIT;
    if (!host_awaits_marks(sync))
        gw_sync_follow_marks(bucket, number, gw_plan_memory(bucket->plan));
    /* A caller stops at a step without weight, so that step must carry no residual away. */
    if (step->weight == 0) {
        gw_plan_skip_step(bucket->plan);
        end_one(sync, number);
        return GW_LAUNCH_DONE;
    }
    launch->omitted = gw_bucket_needs_weighing(bucket, step) ? (gw_kernel){0} : bucket->weigh;
    sync->gpu.is_entering = bucket->plan->on_entry != NULL;
    return GW_LAUNCH_LAST;
}

void gw_sync_bucket_entered(void *context)
{
    gw_sync *sync = context;

    pthread_mutex_lock(&sync->queue.lock);
    sync->gpu.is_entering = false;
    gw_queue_run(&sync->queue);
    pthread_mutex_unlock(&sync->queue.lock);
}

static void weights_arrived(void *context)
{
    gw_sync_step *step = context;
    gw_sync *sync = step->sync;
    const fenv_t callers = gw_float_mode_enter();
    double total = 0;

    for (int rank = 0; rank < sync->comm->size; rank++)
        total += gw_sync_weight_at(sync, step->number, rank);
    gw_float_mode_leave(&callers);

    pthread_mutex_lock(&sync->queue.lock);
    step->cut_short = sync->comm->failed;
    step->weight = step->cut_short ? 1 : total;
    step->weighed = true;
    end_one(sync, step->number);
    gw_queue_run(&sync->queue);
    pthread_mutex_unlock(&sync->queue.lock);
    gw_wakeup_signal(&gw_callers_wakeup);
}

void gw_sync_begin(gw_sync *sync, double weight)
{
    if (sync->begun > sync->step)
        return;

    pthread_mutex_lock(&sync->queue.lock);
    const bool first = sync->begun == sync->step;
    const size_t slot = sync->step % sync->depth;
    gw_sync_step *step = &sync->steps[slot];
    if (first) {
        double *weights = sync->weights + slot * (size_t)sync->comm->size;
        *step = (gw_sync_step){sync, sync->step, .own_weight = *weights = weight,
                               .unfilled = sync->buckets.count, .running = sync->buckets.count + 1};
        gw_agreement_set(&step->gathering, sync->comm, sync->first_tag + (int)slot, &gw_gathered,
                         weights, sizeof *weights, weights_arrived, step);
        sync->flags[slot].nonfinite = 0;
        sync->flags[slot].large = 0;
        sync->begun++;
    }
    pthread_mutex_unlock(&sync->queue.lock);
    if (first)
        gw_agreement_start(&step->gathering);
}

static void marks_passed(void *context)
{
    gw_bucket_launch *launch = context;
    gw_sync *sync = launch->sync;

    pthread_mutex_lock(&sync->queue.lock);
    launch->is_fenced = false;
    gw_queue_run(&sync->queue);
    pthread_mutex_unlock(&sync->queue.lock);
}

void gw_sync_fill(gw_sync *sync, gw_bucket *bucket, uint64_t step)
{
    gw_bucket_launch *launch = gw_sync_launch_at(sync, bucket->number, step);
    const bool is_fenced = host_awaits_marks(sync);

    pthread_mutex_lock(&sync->queue.lock);
    *launch = (gw_bucket_launch){{decide, bucket->plan},
                                 sync,
                                 bucket,
                                 step,
                                 is_fenced,
                                 {sync->comm, marks_passed, launch, sync->options.timeout}};
    gw_queue_push(&sync->queue, GW_FIFO_MAIN, &launch->base);
    gw_sync_step_at(sync, step)->unfilled--;
    gw_queue_run(&sync->queue);
    pthread_mutex_unlock(&sync->queue.lock);
    if (is_fenced)
        gw_fence_raise(&launch->fence, sync->residence.device, gw_callers_stream());
}

/* The codecs go on as if there had been no such step. None may be running. */
static void undo_step(const gw_sync *sync, uint64_t step)
{
    for (gw_bucket *b = sync->buckets.at; b < sync->buckets.at + sync->buckets.count; b++) {
        const gw_memory in = gw_plan_memory(b->plan);
        const gw_span span = gw_span_begin(sync->comm, in.device, in.stream);
        gw_codec_state_undo(&b->state, in);
        gw_span_end_copy(&span, "undo", b->plan->tensors, step, 0);
    }
}

void gw_sync_flag_nonfinite(gw_sync *sync)
{
    const bool counted = gw_sync_step_counts(sync, sync->step);

    gw_sync_step_at(sync, sync->step)->nonfinite = true;
    if (counted && sync->undoable)
        undo_step(sync, sync->step);
}

gw_status gw_sync_undo(gw_sync *sync)
{
    GW_TRY(gw_sync_check(sync));

    const gw_signature signature = gw_sync_signature(sync, __func__, NULL);
    gw_status status = GW_OK;
    if (sync->options.nonfinite != GW_NONFINITE_SKIP || sync->options.staleness > 0 ||
        gw_sync_is_local(sync))
        status = gw_fail(GW_ERR_STATE, "gw_sync_undo needs a sync of gradients with "
                                       "nonfinite=skip and no staleness");
    else if (!sync->may_undo)
        status = gw_fail(GW_ERR_STATE, "gw_sync_undo must directly follow gw_sync_wait");
    GW_TRY(gw_sync_settle(sync, status, &signature));
    if (sync->undoable && gw_sync_step_counts(sync, sync->step - 1))
        undo_step(sync, sync->step - 1);
    return gw_memory_outcome(sync->comm);
}

/* Ends a bucket's part of a step. Takes the queue's lock held, and releases it. */
static void end_bucket(gw_sync *sync, uint64_t step)
{
    /* The last to end has the state to itself, and must not keep the marking threads waiting. */
    if (sync->undoable && gw_sync_step_at(sync, step)->running == 1 &&
        !gw_sync_step_counts(sync, step)) {
        pthread_mutex_unlock(&sync->queue.lock);
        undo_step(sync, step);
        pthread_mutex_lock(&sync->queue.lock);
    }
    end_one(sync, step);
    gw_queue_run(&sync->queue);
    pthread_mutex_unlock(&sync->queue.lock);
}

static void parts_compared(void *context)
{
    gw_sync_step *step = context;
    gw_sync *sync = step->sync;

    pthread_mutex_lock(&sync->queue.lock);
    step->cut_short = sync->comm->failed;
    step->nonfinite = step->spoiled[0] != 0;
    end_bucket(sync, step->number);
    gw_wakeup_signal(&gw_callers_wakeup);
}

void gw_sync_bucket_ended(void *context, uint64_t step)
{
    gw_sync *sync = context;
    gw_sync_step *its = gw_sync_step_at(sync, step);

    pthread_mutex_lock(&sync->queue.lock);
    if (sync->flags[step % sync->depth].nonfinite)
        its->nonfinite = true;
    if (!sync->options.scatter || its->running > 1) {
        end_bucket(sync, step);
        return;
    }
    /* Each rank has seen only its parts, so the last bucket ends once all have told of theirs. */
    pthread_mutex_unlock(&sync->queue.lock);
    its->spoiled[0] = its->nonfinite;
    gw_agreement_set(&its->comparison, sync->comm, sync->first_tag, &gw_bitwise_or, its->spoiled,
                     sizeof *its->spoiled, parts_compared, its);
    gw_agreement_start(&its->comparison);
}

bool gw_sync_is_filled(gw_sync *sync)
{
    pthread_mutex_lock(&sync->queue.lock);
    const bool filled =
        sync->begun > sync->step && gw_sync_step_at(sync, sync->step)->unfilled == 0;
    pthread_mutex_unlock(&sync->queue.lock);
    return filled;
}

bool gw_sync_is_quiet(void *context)
{
    gw_sync *sync = context;

    pthread_mutex_lock(&sync->queue.lock);
    bool quiet = !sync->queue.running;
    for (uint64_t step = sync->finished; step < sync->begun; step++)
        quiet &= gw_sync_step_at(sync, step)->running == gw_sync_step_at(sync, step)->unfilled;
    pthread_mutex_unlock(&sync->queue.lock);
    return quiet;
}
