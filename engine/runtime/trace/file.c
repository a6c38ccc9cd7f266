/* A trace's file, which all ranks write together or, after a failure, each for itself. */
#include "base/clock.h"
#include "runtime/trace/internal.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

/* Keeps the failure to write the file. A NULL `why` stands for errno. */
static void refuse(gw_trace *trace, const char *why)
{
    char text[128];

    why = why != NULL ? why : strerror_r(errno, text, sizeof text);
    gw_error_keep(&trace->error,
                  gw_fail(GW_ERR_IO, "cannot write the trace \"%.600s\": %s", trace->path, why));
}

/* Such as run.json, run.2.json and run.2.rank5.json. */
static void spell_path(gw_trace *trace, int rank)
{
    const char *wanted = trace->wanted;
    const size_t length = strlen(wanted);
    const bool has_ending = length > 5 && strcmp(wanted + length - 5, ".json") == 0;
    const int stem = (int)length - (has_ending ? 5 : 0);
    gw_text marks = {0};

    if (trace->file_number > 1)
        gw_text_add(&marks, ".%" PRIu64, trace->file_number);
    if (rank > 0)
        gw_text_add(&marks, ".rank%d", rank);
    snprintf(trace->path, sizeof trace->path, "%.*s%.40s%.5s", stem, wanted, marks.chars,
             wanted + stem);
}

static void append(gw_trace *trace, const char *text, size_t length)
{
    struct rlimit limit;

    /* Passing this limit would raise a signal that ends the process. */
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && trace->written + length > limit.rlim_cur)
        refuse(trace, "it would pass the limit of `ulimit -f`");
    for (size_t done = 0; trace->error.status == GW_OK && done < length;) {
        const ssize_t put =
            pwrite(trace->descriptor, text + done, length - done, (off_t)(trace->written + done));
        if (put < 0 && errno != EINTR)
            refuse(trace, NULL);
        done += (size_t)GW_MAX(put, 0);
    }
    trace->written += length;
}

static void restart_file(gw_trace *trace)
{
    trace->written = 0;
    if (trace->error.status == GW_OK && ftruncate(trace->descriptor, 0) != 0)
        refuse(trace, NULL);
    append(trace, gw_trace_head, strlen(gw_trace_head));
}

/* Rank 0 takes the first numbered path that no engine holds, and the others paths beside it. */
static void create_file(gw_trace *trace, int rank)
{
    struct stat facts;

    for (;; trace->file_number++) {
        spell_path(trace, rank);
        /* Opening a pipe would otherwise wait for a reader. */
        trace->descriptor =
            open(trace->path, O_WRONLY | O_CREAT | O_CLOEXEC | O_NONBLOCK | O_NOCTTY, 0666);
        if (trace->descriptor < 0 || fstat(trace->descriptor, &facts) != 0)
            refuse(trace, NULL);
        else if (!S_ISREG(facts.st_mode))
            refuse(trace, "it is not a regular file");
        if (trace->error.status != GW_OK || rank > 0 ||
            flock(trace->descriptor, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK)
            break;
        close(trace->descriptor);
    }
    restart_file(trace);
}

static void end_file(gw_trace *trace)
{
    append(trace, gw_trace_tail, strlen(gw_trace_tail));
    /* A network file system may report a full disk only here. */
    if (trace->descriptor >= 0 && close(trace->descriptor) != 0)
        refuse(trace, NULL);
    trace->descriptor = -1;
}

static void free_trace(const gw_comm *comm, gw_trace *trace)
{
    if (trace == NULL)
        return;
    if (trace->descriptor >= 0)
        close(trace->descriptor);
    if (trace->anchor != NULL)
        gw_cuda.close_event(trace->anchor_gpu, trace->anchor);
    free(trace->blocks);
    gw_comm_dispose(comm, trace);
}

static gw_status prepare(gw_comm *comm, const gw_options *options, gw_trace *trace)
{
    const double now = gw_now();

    trace->owner = comm;
    trace->references = 1;
    trace->first = (gw_clock_offset){now, -now};
    trace->file_number = 1;
    trace->descriptor = -1;
    pthread_mutex_init(&trace->lock, NULL);
    pthread_mutex_init(&trace->anchor_lock, NULL);
    pthread_mutex_init(&trace->saving, NULL);
    snprintf(trace->wanted, sizeof trace->wanted, "%s", gw_options_trace(options));

    trace->capacity = options->trace_memory / sizeof *trace->blocks;
    /* The pages become real only as they fill. */
    trace->blocks = calloc(trace->capacity, sizeof *trace->blocks);
    if (trace->blocks == NULL)
        return gw_fail_memory("a trace; lower `trace_memory`");
    GW_TRY(gw_comm_take_tags(comm, 1, &trace->tag));
    /* Now, so that a bad path does not come to light only after the run. */
    if (comm->rank == 0)
        create_file(trace, 0);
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
    status = gw_negotiate(comm, status, &signature, comm->timeout, &trace->file_number);
    if (status == GW_OK)
        status = gw_trace_measure_clock(comm, trace, &trace->first);
    trace->last = trace->first;
    if (status != GW_OK) {
        free_trace(comm, trace);
        return status;
    }
    comm->observer = trace;
    gw_trace_follow_tasks(trace);
    return GW_OK;
}

void gw_trace_share(gw_comm *comm, const gw_comm *parent)
{
    comm->observer = gw_trace_of(parent);
    if (gw_is_traced(comm))
        gw_trace_of(comm)->references++;
}

void gw_trace_release(gw_comm *comm)
{
    gw_trace_await_gpu(comm);
    if (gw_is_traced(comm) && gw_trace_of(comm)->owner == comm)
        gw_trace_leave_tasks(gw_trace_of(comm));
    if (gw_is_traced(comm) && --gw_trace_of(comm)->references == 0)
        free_trace(comm, gw_trace_of(comm));
}

static void stop_recording(gw_trace *trace)
{
    pthread_mutex_lock(&trace->lock);
    trace->closed = true;
    pthread_mutex_unlock(&trace->lock);
}

/* Writes a file of this rank's own. The transport may still hold the trace's page. */
static void save_alone(const gw_comm *comm, gw_trace *trace)
{
    gw_printer printer = {comm, .page = malloc(GW_TRACE_PAGE)};

    stop_recording(trace);
    gw_error_keep(&trace->error, printer.page != NULL ? GW_OK : gw_fail_memory("printing a trace"));
    if (comm->rank == 0)
        restart_file(trace);
    else
        create_file(trace, comm->rank);
    while (printer.page != NULL && trace->error.status == GW_OK && !printer.done) {
        gw_error_keep(&trace->error, gw_trace_print_page(&printer));
        append(trace, printer.page, printer.length);
    }
    end_file(trace);
    free(printer.tracks.at);
    free(printer.page);
}

void gw_trace_rescue(gw_comm *comm)
{
    gw_trace *trace = gw_trace_of(comm);
    gw_error callers = {0};

    if (trace == NULL || trace->owner != comm || !comm->failed)
        return;
    gw_error_keep(&callers, GW_ERR_STATE); /* Saving must not change the caller's last error. */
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
    gw_error_keep(&trace->error, gw_trace_print_page(printer));
    if (comm->rank > 0)
        return gw_trace_exchange(comm, trace,
                                 &(gw_message){true, 0, .data = trace->page, printer->length});

    append(trace, trace->page, printer->length);
    for (int peer = 1; peer < comm->size; peer++) {
        gw_message page = {false, peer, .data = trace->page, sizeof trace->page};
        GW_TRY(gw_trace_exchange(comm, trace, &page));
        append(trace, trace->page, page.bytes);
    }
    return GW_OK;
}

static gw_status save_together(gw_comm *comm, gw_trace *trace, gw_printer *printer)
{
    const gw_signature signature = gw_signature_make("writing the trace", NULL);

    GW_TRY(gw_trace_measure_clock(comm, trace, &trace->last));
    for (uint64_t more = 1; more;) {
        GW_TRY(collect_pages(comm, trace, printer));
        more = !printer->done;
        /* This keeps the ranks from flooding rank 0, and from timing out behind it. */
        GW_TRY(gw_negotiate(comm, gw_error_raise(&trace->error), &signature, comm->timeout, &more));
    }
    trace->saved = true;
    if (comm->rank == 0)
        end_file(trace);
    return gw_negotiate(comm, gw_error_raise(&trace->error), &signature, comm->timeout, NULL);
}

gw_status gw_trace_finish(gw_comm *comm)
{
    gw_trace *trace = gw_trace_of(comm);

    if (trace == NULL || trace->owner != comm)
        return GW_OK;
    gw_trace_await_gpu(comm);
    stop_recording(trace);
    if (comm->failed) {
        gw_trace_rescue(comm);
        return gw_error_raise(&trace->error);
    }
    gw_printer printer = {comm, .page = trace->page};
    const gw_status status = save_together(comm, trace, &printer);
    free(printer.tracks.at);
    return status;
}
