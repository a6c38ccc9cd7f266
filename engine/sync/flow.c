/*
 * Launching a sync's plans as their conditions come true. All of this runs on whichever thread
 * made the last one true, and none of it waits.
 */
#include "base/float_mode.h"
#include "runtime/numbering.h"
#include "runtime/trace/trace.h"
#include "sync/sync.h"

static gw_launch *launch_at(const gw_sync *sync, uint64_t place)
{
    return &sync->launches[place % (sync->depth * sync->buckets.count)];
}

/* Whether a step that does not stand changes what the next one starts from. */
static bool runs_alone(const gw_sync *sync, uint64_t step)
{
    return sync->undoable || gw_sync_step_at(sync, step)->weight == 0;
}

static bool may_launch(const gw_sync *sync, const gw_launch *next)
{
    const uint64_t step = next->step;
    return gw_bucket_is_ready(next->bucket, step) && gw_sync_step_at(sync, step)->weighed &&
           (!runs_alone(sync, step) || sync->finished == step);
}

/* The codecs go on as if there had been no such step. None may be running. */
static void discount_step(const gw_sync *sync)
{
    for (size_t i = 0; i < sync->buckets.count; i++)
        sync->buckets.at[i].plan->program.undone++;
}

/* Steps may end out of order, but finish in it. */
static void end_one(gw_sync *sync, uint64_t step)
{
    gw_sync_step_at(sync, step)->running--;
    while (sync->finished < sync->begun && gw_sync_step_at(sync, sync->finished)->running == 0) {
        if (runs_alone(sync, sync->finished) && !gw_sync_stands(sync, sync->finished))
            discount_step(sync);
        sync->finished++;
    }
}

/* Called with the lock, which it gives up meanwhile. */
static void launch(gw_sync *sync, gw_launch next)
{
    const gw_sync_step *step = gw_sync_step_at(sync, next.step);
    const gw_bucket *bucket = next.bucket;

    /* A caller stops at a step without weight, so that step must carry no residual away. */
    if (step->weight == 0) {
        gw_plan_pass(bucket->plan);
        end_one(sync, next.step);
        return;
    }
    const bool weighs = gw_bucket_needs_weighing(bucket, step);
    pthread_mutex_unlock(&sync->lock);
    gw_plan_launch(bucket->plan, weighs ? (gw_kernel){0} : bucket->weigh);
    pthread_mutex_lock(&sync->lock);
}

/* One thread launches at a time, since a launch may end a step and come back here. */
void gw_sync_launch_and_unlock(gw_sync *sync)
{
    if (!sync->launching) {
        sync->launching = true;
        while (sync->launched < sync->queued && may_launch(sync, launch_at(sync, sync->launched)))
            launch(sync, *launch_at(sync, sync->launched++));
        sync->launching = false;
    }
    pthread_mutex_unlock(&sync->lock);
}

void gw_sync_begin(gw_sync *sync)
{
    if (sync->begun > sync->step)
        return;

    pthread_mutex_lock(&sync->lock);
    const bool first = sync->begun == sync->step;
    if (first) {
        gw_sync_step *step = gw_sync_step_at(sync, sync->step);
        for (int rank = 0; rank < sync->comm->size; rank++)
            *gw_sync_weight_at(sync, sync->step, rank) = 0;
        step->own_weight = *gw_sync_weight_at(sync, sync->step, sync->comm->rank) =
            sync->next_weight;
        step->nonfinite = false;
        sync->findings[sync->step % sync->depth].nonfinite = 0;
        sync->findings[sync->step % sync->depth].large = 0;
        step->weighed = false;
        step->unfilled = sync->buckets.count;
        step->running = sync->buckets.count + 1;
        sync->begun++;
    }
    pthread_mutex_unlock(&sync->lock);
    if (first)
        gw_plan_launch(sync->roll_call, (gw_kernel){0});
}

void gw_sync_fill(gw_sync *sync, gw_bucket *bucket, uint64_t step)
{
    pthread_mutex_lock(&sync->lock);
    *launch_at(sync, sync->queued++) = (gw_launch){bucket, step};
    gw_sync_step_at(sync, step)->unfilled--;
    gw_sync_launch_and_unlock(sync);
}

static void restore(const gw_bucket *bucket, gw_buffer state, gw_buffer backup)
{
    gw_stretch to = gw_stretch_walk(bucket->plan, state, 0, 0, bucket->count);
    gw_stretch from = gw_stretch_walk(bucket->plan, backup, 0, 0, bucket->count);

    while (gw_stretch_next(&to) && gw_stretch_next(&from))
        gw_memory_copy(gw_plan_memory(bucket->plan), to.data, from.data, to.bytes);
}

static void undo_step(const gw_sync *sync, uint64_t step)
{
    for (const gw_bucket *b = sync->buckets.at; b < sync->buckets.at + sync->buckets.count; b++) {
        const gw_memory in = gw_plan_memory(b->plan);
        const gw_span span = gw_span_begin(sync->comm, in.device, in.stream);
        restore(b, b->buffers.value_residual, b->buffers.value_backup);
        restore(b, b->buffers.total_residual, b->buffers.total_backup);
        restore(b, b->buffers.momentum, b->buffers.momentum_backup);
        restore(b, b->buffers.carry, b->buffers.carry_backup);
        gw_span_end_copy(&span, "undo", b->plan->tensors, step, 0);
    }
}

void gw_sync_condemn(gw_sync *sync)
{
    const bool stood = gw_sync_stands(sync, sync->step);

    gw_sync_step_at(sync, sync->step)->nonfinite = true;
    if (stood && sync->undoable) {
        undo_step(sync, sync->step);
        discount_step(sync);
    }
}

void gw_sync_roll_call_ended(void *context, uint64_t step)
{
    gw_sync *sync = context;
    const fenv_t callers = gw_float_mode_enter();
    double total = 0;

    for (int rank = 0; rank < sync->comm->size; rank++)
        total += *gw_sync_weight_at(sync, step, rank);
    gw_float_mode_leave(&callers);

    pthread_mutex_lock(&sync->lock);
    /* A failed comm's total is whatever lay there. */
    gw_sync_step_at(sync, step)->weight = sync->comm->failed ? 1 : total;
    gw_sync_step_at(sync, step)->weighed = true;
    end_one(sync, step);
    gw_sync_launch_and_unlock(sync);
}

void gw_sync_bucket_ended(void *context, uint64_t step)
{
    gw_sync *sync = context;

    pthread_mutex_lock(&sync->lock);
    if (sync->findings[step % sync->depth].nonfinite)
        gw_sync_step_at(sync, step)->nonfinite = true;
    /* The last to end has the state to itself, and must not keep the marking threads waiting. */
    if (sync->undoable && gw_sync_step_at(sync, step)->running == 1 &&
        !gw_sync_stands(sync, step)) {
        pthread_mutex_unlock(&sync->lock);
        undo_step(sync, step);
        pthread_mutex_lock(&sync->lock);
    }
    end_one(sync, step);
    gw_sync_launch_and_unlock(sync);
}

bool gw_sync_is_filled(gw_sync *sync)
{
    pthread_mutex_lock(&sync->lock);
    const bool filled =
        sync->begun > sync->step && gw_sync_step_at(sync, sync->step)->unfilled == 0;
    pthread_mutex_unlock(&sync->lock);
    return filled;
}

static bool has_ended(gw_plan *plan)
{
    return plan->retired == plan->started || gw_plan_retire(plan, plan->started - 1);
}

bool gw_sync_is_quiet(void *context)
{
    gw_sync *sync = context;

    pthread_mutex_lock(&sync->lock);
    bool quiet = sync->launched == sync->queued && !sync->launching && sync->gpu.fences == 0;
    pthread_mutex_unlock(&sync->lock);
    for (size_t i = 0; quiet && i < sync->buckets.count; i++)
        quiet = has_ended(sync->buckets.at[i].plan);
    return quiet && has_ended(sync->roll_call);
}
