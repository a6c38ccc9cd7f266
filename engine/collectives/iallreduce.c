/* The non-blocking allreduce: a step that the engine's queue starts once the ranks agree. */
#include "collectives/invocation.h"

#include <stdlib.h>

typedef struct reduction {
    gw_request base;
    gw_engine *engine;
    gw_named *named;
    gw_negotiation *negotiation;
    bool decided;         /* under the queue's lock */
    atomic_bool launched; /* or refused */
    gw_watch watch;
} reduction;

static gw_launch_action decide(gw_launch *launch)
{
    reduction *request = (reduction *)launch;

    if (!request->decided)
        return GW_LAUNCH_WAIT;
    if (launch->steps == 0 && request->base.result.status == GW_OK)
        return GW_LAUNCH_STEP;
    request->launched = true;
    return GW_LAUNCH_DONE;
}

static void note_decision(void *context, gw_status status, uint64_t any_gpu)
{
    reduction *request = context;
    gw_plan *plan = request->named->plan;
    gw_queue *queue = &request->engine->queue;

    gw_error_keep(&request->base.result, status == GW_OK ? gw_plan_prepare_step(plan) : status);
    if (request->base.result.status == GW_OK && !any_gpu)
        plan->negotiation = request->negotiation;
    pthread_mutex_lock(&queue->lock);
    request->decided = true;
    gw_queue_run(queue);
    pthread_mutex_unlock(&queue->lock);
    /* Without a progress thread, this is the last chance to send before the caller is back. */
    gw_progress_poll();
}

static bool is_launched(void *context)
{
    return ((const reduction *)context)->launched;
}

static void describe(void *context, gw_text *text)
{
    gw_text_add(text, "%s",
                gw_signature_title(&((const reduction *)context)->named->signature).chars);
}

static void advance(gw_request *base, bool block)
{
    reduction *request = (reduction *)base;
    gw_plan *plan = request->named->plan;
    const gw_waiting waiting = {plan->comm, plan->timeout, is_launched, describe, request};
    int done = 1;

    if (block && !request->launched)
        gw_wait(&waiting);
    if (!gw_wait_once(&waiting, &request->watch))
        return;
    if (base->result.status == GW_OK)
        gw_error_keep(&base->result,
                      block ? gw_plan_drain(plan) : gw_plan_test(plan, plan->started - 1, &done));
    if (done) {
        gw_negotiation_return(plan->comm, request->negotiation);
        request->named->request = NULL;
        base->advance = NULL;
    }
}

/* Starts a request whose plan exists, without waiting for any peer. */
static gw_status start_later(reduction *request, const gw_invocation *call,
                             const gw_reading *reading)
{
    gw_plan *plan = reading->named->plan;
    gw_queue *queue = &call->engine->queue;

    gw_invocation_bind(call, reading);
    /* Now, while this is sure to be a thread that may wait for the GPU. */
    const gw_status status = gw_cells_rebind(plan);
    if (status != GW_OK)
        return gw_negotiate(plan->comm, status, reading->signature, plan->timeout, NULL);

    pthread_mutex_lock(&queue->lock);
    gw_queue_push(queue, GW_FIFO_MAIN, &request->base.launch);
    pthread_mutex_unlock(&queue->lock);
    gw_negotiation_start(request->negotiation, plan->comm, &reading->named->signature,
                         plan->timeout, reading->device != NULL, note_decision, request);
    return GW_OK;
}

gw_status gw_iallreduce(gw_engine *engine, const char *name, const void *in, void *out,
                        size_t count, gw_dtype type, const char *options, gw_request **request)
{
    if (request != NULL)
        *request = NULL;
    GW_TRY(gw_engine_check(engine));

    gw_invocation call = {engine, {GW_ALLREDUCE, type, count}, name, in, out, options};
    gw_reading reading;
    reduction *made = request != NULL ? malloc(sizeof *made) : NULL;
    gw_negotiation *negotiation = gw_negotiation_take(engine->comm);

    gw_status status = gw_invocation_read(&call, &reading);
    if (made == NULL || negotiation == NULL)
        status = request == NULL ? gw_fail(GW_ERR_ARGUMENT, "the pointer for the request is NULL")
                                 : gw_fail_memory("a request");
    /* A name's first call waits for the other ranks, and so does a wrong one. */
    const bool waits = status != GW_OK || reading.named == NULL;
    if (waits)
        status = gw_invocation_agree(&call, &reading, status);
    if (status == GW_OK && made != NULL) {
        *made = (reduction){{{decide, reading.named->plan}, advance},
                            engine,
                            reading.named,
                            negotiation,
                            .launched = waits};
        status =
            waits ? gw_plan_start(reading.named->plan, NULL) : start_later(made, &call, &reading);
    }
    if (status == GW_OK && made != NULL) {
        *request = reading.named->request = &made->base;
    } else {
        gw_negotiation_return(engine->comm, negotiation);
        free(made);
    }
    return status;
}
