/* The non-blocking allreduce: a vote that starts the step as soon as it passes. */
#include "collectives/request.h"

#include "collectives/invocation.h"

#include <stdlib.h>

typedef struct reduction {
    gw_request base;
    gw_named *named;
    gw_election *election; /* NULL once the vote is over */
    gw_watch watch;
    uint64_t step;
} reduction;

static void advance(gw_request *base, bool block);

static gw_status start_step(void *context)
{
    reduction *request = context;
    return gw_plan_start(request->named->plan, &request->step);
}

/* Starts a request whose plan exists, without waiting for any peer. */
static gw_status start_later(reduction *request, const gw_invocation *call,
                             const gw_reading *reading)
{
    gw_named *named = reading->named;

    gw_invocation_bind(call, reading);
    /* Now, while this is sure to be a thread that may wait for StarPU. */
    const gw_status status = gw_cells_rebind(named->plan);
    if (status != GW_OK)
        return gw_vote(named->plan->comm, status, &named->signature, named->plan->timeout, NULL);
    request->named = named;
    gw_election_start(request->election, named->plan->comm, &named->signature, named->plan->timeout,
                      start_step, request);
    return GW_OK;
}

static gw_status start_now(reduction *request, const gw_invocation *call, const gw_reading *reading)
{
    free(request->election);
    request->election = NULL;
    request->named = reading->named;
    gw_invocation_bind(call, reading);
    return start_step(request);
}

gw_status gw_iallreduce(gw_engine *engine, const char *name, const void *in, void *out,
                        size_t count, gw_dtype type, const char *options, gw_request **request)
{
    if (request != NULL)
        *request = NULL;
    gw_status status = gw_engine_check(engine);
    if (status != GW_OK)
        return status;

    gw_invocation call = {engine, {GW_ALLREDUCE, type, count}, name, in, out, options};
    gw_reading reading;
    reduction *made = calloc(1, sizeof *made);
    gw_election *election = gw_election_create();

    status = gw_invocation_read(&call, &reading);
    if (request == NULL || made == NULL || election == NULL) {
        free(made);
        free(election);
        status = request == NULL ? gw_fail(GW_ERR_ARGUMENT, "the pointer for the request is NULL")
                                 : gw_fail_memory("a request");
        return gw_invocation_agree(&call, &reading, status);
    }

    made->election = election;
    if (status == GW_OK && reading.named != NULL) {
        status = start_later(made, &call, &reading);
    } else {
        status = gw_invocation_agree(&call, &reading, status);
        if (status == GW_OK)
            status = start_now(made, &call, &reading);
    }
    if (status == GW_OK && made->named != NULL) {
        made->base.advance = advance;
        *request = made->named->request = &made->base;
    } else {
        free(made->election);
        free(made);
    }
    return status;
}

static void advance(gw_request *base, bool block)
{
    reduction *request = (reduction *)base;
    gw_plan *plan = request->named->plan;
    int done = 1;

    if (request->election != NULL) {
        const gw_waiting waiting = gw_election_waiting(request->election);
        if (block)
            gw_wait(&waiting);
        else if (!gw_wait_once(&waiting, &request->watch))
            return;
        gw_error_keep(&base->result, gw_election_result(request->election));
        gw_comm_dispose(plan->comm, request->election);
        request->election = NULL;
    }
    if (base->result.status == GW_OK)
        gw_error_keep(&base->result,
                      block ? gw_plan_drain(plan) : gw_plan_test(plan, request->step, &done));
    if (done) {
        request->named->request = NULL;
        base->advance = NULL;
    }
}

static gw_status complete(gw_request **request, bool block, int *done)
{
    if (request == NULL || done == NULL)
        return gw_fail(GW_ERR_ARGUMENT, "%s is NULL", request == NULL ? "request" : "done");
    *done = 1;
    if (*request == NULL)
        return GW_OK;

    gw_status status = (*request)->advance != NULL ? gw_mpi_check() : GW_OK;
    if (status == GW_OK && (*request)->advance != NULL)
        (*request)->advance(*request, block);
    *done = (*request)->advance == NULL;
    if (*done) {
        status = gw_error_raise(&(*request)->result);
        free(*request);
        *request = NULL;
    }
    return status;
}

gw_status gw_request_wait(gw_request **request)
{
    int done;
    return complete(request, true, &done);
}

gw_status gw_request_test(gw_request **request, int *done)
{
    return complete(request, false, done);
}

size_t gw_engine_settle_requests(gw_engine *engine)
{
    size_t count = 0;

    for (size_t i = 0; i < engine->named.count; i++) {
        gw_request *request = engine->named.at[i]->request;
        if (request == NULL)
            continue;
        const gw_status status = gw_mpi_check();
        if (status != GW_OK)
            gw_comm_fail(engine->comm, status, false);
        advance(request, true);
        count++;
    }
    return count;
}
