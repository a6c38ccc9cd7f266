/* A trace's start, and the two ways in which it is saved. */
#include "base/clock.h"
#include "runtime/trace/parts.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void free_trace(const gw_comm *comm, gw_trace *trace)
{
    if (trace == NULL)
        return;
    if (trace->descriptor >= 0)
        close(trace->descriptor);
    if (trace->anchor != NULL)
        gw_cuda.close_event(trace->anchor_gpu, trace->anchor);
    free(trace->log.blocks);
    gw_comm_dispose(comm, trace);
}

static gw_status prepare(gw_comm *comm, const gw_options *options, gw_trace *trace)
{
    const double now = gw_now();

    trace->owner = comm;
    trace->references = 1;
    trace->first = (gw_clock_fix){now, -now};
    trace->edition = 1;
    trace->descriptor = -1;
    pthread_mutex_init(&trace->gpu_lock, NULL);
    pthread_mutex_init(&trace->saving, NULL);
    snprintf(trace->wanted, sizeof trace->wanted, "%s", gw_options_trace(options));

    gw_error_keep(&trace->error, gw_log_open(&trace->log, options->trace_memory));
    gw_error_keep(&trace->error, gw_comm_take_tags(comm, 1, &trace->tag));
    /* Now, so that a bad path does not come to light only after the run. */
    if (trace->error.status == GW_OK && comm->rank == 0)
        gw_trace_create_file(trace, 0);
    return gw_error_raise(&trace->error);
}

gw_status gw_trace_open(gw_comm *comm, const gw_options *options)
{
    if (gw_options_trace(options) == NULL)
        return GW_OK;
    const gw_signature signature = gw_signature_make("starting the trace", NULL);
    gw_trace *trace = calloc(1, sizeof *trace);
    if (trace == NULL)
        return gw_negotiate(comm, gw_fail_memory("a trace"), &signature, comm->timeout, NULL);

    gw_status status = prepare(comm, options, trace);
    status = gw_negotiate(comm, status, &signature, comm->timeout, &trace->edition);
    if (status == GW_OK)
        status = gw_trace_fix_clock(comm, trace, &trace->first);
    trace->last = trace->first;
    if (status == GW_OK)
        comm->observer = trace;
    else
        free_trace(comm, trace);
    return status;
}

void gw_trace_share(gw_comm *comm, const gw_comm *parent)
{
    if (gw_trace_of(parent) == NULL)
        return;
    comm->observer = gw_trace_of(parent);
    gw_trace_of(comm)->references++;
}

void gw_trace_release(gw_comm *comm)
{
    gw_trace_await_gpu(comm);
    if (gw_is_traced(comm) && --gw_trace_of(comm)->references == 0)
        free_trace(comm, gw_trace_of(comm));
}

/* Not into the trace's page, which the transport may still hold. */
static void save_alone(const gw_comm *comm, gw_trace *trace)
{
    gw_printer printer = {trace, comm};
    char *page = malloc(GW_TRACE_PAGE);
    size_t length = 0;

    gw_log_close(&trace->log);
    gw_error_keep(&trace->error, page != NULL ? GW_OK : gw_fail_memory("printing a trace"));
    if (comm->rank == 0)
        gw_trace_restart_file(trace);
    else
        gw_trace_create_file(trace, comm->rank);
    while (page != NULL && trace->error.status == GW_OK && !printer.done) {
        gw_error_keep(&trace->error, gw_printer_fill(&printer, page, &length));
        gw_trace_write(trace, page, length);
    }
    gw_trace_end_file(trace);
    free(printer.tracks.at);
    free(page);
}

void gw_trace_rescue(gw_comm *comm)
{
    gw_trace *trace = gw_trace_of(comm);
    gw_error callers = {0};

    if (trace == NULL || trace->owner != comm || !comm->failed)
        return;
    gw_error_keep(&callers, GW_ERR_STATE);
    pthread_mutex_lock(&trace->saving);
    if (!trace->saved)
        save_alone(comm, trace);
    trace->saved = true;
    pthread_mutex_unlock(&trace->saving);
    gw_error_raise(&callers);
}

/* A page from each rank goes into rank 0's file. A rank that has finished sends an empty one. */
static gw_status collect_pages(gw_comm *comm, gw_trace *trace, gw_printer *printer)
{
    size_t length = 0;
    gw_status status = GW_OK;

    gw_error_keep(&trace->error, gw_printer_fill(printer, trace->page, &length));
    if (comm->rank > 0)
        return gw_trace_pass(comm, trace, &(gw_message){true, 0, .data = trace->page, length});

    gw_trace_write(trace, trace->page, length);
    for (int peer = 1; status == GW_OK && peer < comm->size; peer++) {
        gw_message page = {false, peer, .data = trace->page, sizeof trace->page};
        status = gw_trace_pass(comm, trace, &page);
        if (status == GW_OK)
            gw_trace_write(trace, trace->page, page.bytes);
    }
    return status;
}

/* The negotiation after each round keeps ranks from flooding rank 0, and from timing out behind it.
 */
static gw_status save_together(gw_comm *comm, gw_trace *trace)
{
    const gw_signature signature = gw_signature_make("writing the trace", NULL);
    gw_printer printer = {trace, comm};
    gw_status status = gw_trace_fix_clock(comm, trace, &trace->last);

    for (uint64_t more = 1; status == GW_OK && more;) {
        status = collect_pages(comm, trace, &printer);
        more = !printer.done;
        if (status == GW_OK)
            status =
                gw_negotiate(comm, gw_error_raise(&trace->error), &signature, comm->timeout, &more);
    }
    free(printer.tracks.at);
    if (status != GW_OK)
        return status;
    trace->saved = true;
    if (comm->rank == 0)
        gw_trace_end_file(trace);
    return gw_negotiate(comm, gw_error_raise(&trace->error), &signature, comm->timeout, NULL);
}

gw_status gw_trace_finish(gw_comm *comm)
{
    gw_trace *trace = gw_trace_of(comm);

    if (trace == NULL || trace->owner != comm)
        return GW_OK;
    gw_trace_await_gpu(comm);
    gw_log_close(&trace->log);
    if (!comm->failed)
        return save_together(comm, trace);
    gw_trace_rescue(comm);
    return gw_error_raise(&trace->error);
}
