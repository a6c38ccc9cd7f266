/* A trace's start, and the two ways in which it is saved. */
#include "base/clock.h"
#include "runtime/trace_parts.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void free_trace(const gw_team *team, gw_trace *trace)
{
    if (trace == NULL)
        return;
    if (trace->descriptor >= 0)
        close(trace->descriptor);
    if (trace->anchor != NULL)
        gw_cuda.close_event(trace->anchor_gpu, trace->anchor);
    free(trace->log.blocks);
    gw_team_dispose(team, trace);
}

static gw_status prepare(gw_team *team, const gw_options *options, gw_trace *trace)
{
    const double now = gw_now();

    trace->owner = team;
    trace->references = 1;
    trace->first = (gw_clock_fix){now, -now};
    trace->edition = 1;
    trace->descriptor = -1;
    pthread_mutex_init(&trace->gpu_lock, NULL);
    pthread_mutex_init(&trace->saving, NULL);
    snprintf(trace->wanted, sizeof trace->wanted, "%s", gw_options_trace(options));

    gw_error_keep(&trace->error, gw_log_open(&trace->log, options->trace_memory));
    gw_error_keep(&trace->error, gw_team_take_tags(team, 1, &trace->tag));
    /* Now, so that a bad path does not come to light only after the run. */
    if (trace->error.status == GW_OK && team->rank == 0)
        gw_trace_create_file(trace, 0);
    return gw_error_raise(&trace->error);
}

gw_status gw_trace_open(gw_team *team, const gw_options *options)
{
    if (gw_options_trace(options) == NULL)
        return GW_OK;
    const gw_motion motion = gw_motion_make("starting the trace", NULL);
    gw_trace *trace = calloc(1, sizeof *trace);
    if (trace == NULL)
        return gw_vote(team, gw_fail_memory("a trace"), &motion, team->timeout, NULL);

    gw_status status = prepare(team, options, trace);
    status = gw_vote(team, status, &motion, team->timeout, &trace->edition);
    if (status == GW_OK)
        status = gw_trace_fix_clock(team, trace, &trace->first);
    trace->last = trace->first;
    if (status == GW_OK)
        team->trace = trace;
    else
        free_trace(team, trace);
    return status;
}

void gw_trace_share(gw_team *team, const gw_team *parent)
{
    if (parent->trace == NULL)
        return;
    team->trace = parent->trace;
    team->trace->references++;
}

void gw_trace_release(gw_team *team)
{
    gw_trace_await_gpu(team);
    if (team->trace != NULL && --team->trace->references == 0)
        free_trace(team, team->trace);
}

/* Not into the trace's page, which MPI may still hold. */
static void save_alone(const gw_team *team, gw_trace *trace)
{
    gw_printer printer = {trace, team};
    char *page = malloc(GW_TRACE_PAGE);
    size_t length = 0;

    gw_log_close(&trace->log);
    gw_error_keep(&trace->error, page != NULL ? GW_OK : gw_fail_memory("printing a trace"));
    if (team->rank == 0)
        gw_trace_restart_file(trace);
    else
        gw_trace_create_file(trace, team->rank);
    while (page != NULL && trace->error.status == GW_OK && !printer.done) {
        gw_error_keep(&trace->error, gw_printer_fill(&printer, page, &length));
        gw_trace_write(trace, page, length);
    }
    gw_trace_end_file(trace);
    free(printer.tracks.at);
    free(page);
}

void gw_trace_rescue(gw_team *team)
{
    gw_trace *trace = team->trace;
    gw_error callers = {0};

    if (trace == NULL || trace->owner != team || !team->failed)
        return;
    gw_error_keep(&callers, GW_ERR_STATE);
    pthread_mutex_lock(&trace->saving);
    if (!trace->saved)
        save_alone(team, trace);
    trace->saved = true;
    pthread_mutex_unlock(&trace->saving);
    gw_error_raise(&callers);
}

/* A page from each rank goes into rank 0's file. A rank that has finished sends an empty one. */
static gw_status collect_pages(gw_team *team, gw_trace *trace, gw_printer *printer)
{
    size_t length = 0;
    gw_status status = GW_OK;

    gw_error_keep(&trace->error, gw_printer_fill(printer, trace->page, &length));
    if (team->rank > 0)
        return gw_trace_send(team, trace, 0, trace->page, length);

    gw_trace_write(trace, trace->page, length);
    for (int peer = 1; status == GW_OK && peer < team->size; peer++) {
        length = sizeof trace->page;
        status = gw_trace_receive(team, trace, peer, trace->page, &length);
        if (status == GW_OK)
            gw_trace_write(trace, trace->page, length);
    }
    return status;
}

/* The vote after each round keeps ranks from flooding rank 0, and from timing out behind it. */
static gw_status save_together(gw_team *team, gw_trace *trace)
{
    const gw_motion motion = gw_motion_make("writing the trace", NULL);
    gw_printer printer = {trace, team};
    gw_status status = gw_trace_fix_clock(team, trace, &trace->last);

    for (uint64_t more = 1; status == GW_OK && more;) {
        status = collect_pages(team, trace, &printer);
        more = !printer.done;
        if (status == GW_OK)
            status = gw_vote(team, gw_error_raise(&trace->error), &motion, team->timeout, &more);
    }
    free(printer.tracks.at);
    if (status != GW_OK)
        return status;
    trace->saved = true;
    if (team->rank == 0)
        gw_trace_end_file(trace);
    return gw_vote(team, gw_error_raise(&trace->error), &motion, team->timeout, NULL);
}

gw_status gw_trace_finish(gw_team *team)
{
    gw_trace *trace = team->trace;

    if (trace == NULL || trace->owner != team)
        return GW_OK;
    gw_trace_await_gpu(team);
    gw_log_close(&trace->log);
    if (!team->failed)
        return save_together(team, trace);
    gw_trace_rescue(team);
    return gw_error_raise(&trace->error);
}
