/* The file that a trace goes to. */
#include "runtime/trace/parts.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

static void refuse(gw_trace *trace, const char *why)
{
    gw_error_keep(&trace->error,
                  gw_fail(GW_ERR_IO, "cannot write the trace \"%.600s\": %s", trace->path, why));
}

static void refuse_as_errno(gw_trace *trace)
{
    char text[128];
    refuse(trace, strerror_r(errno, text, sizeof text));
}

/* Such as run.json, run.2.json and run.2.rank5.json. */
static void spell_path(gw_trace *trace, int rank)
{
    const char *wanted = trace->wanted;
    const size_t length = strlen(wanted);
    const bool has_ending = length > 5 && strcmp(wanted + length - 5, ".json") == 0;
    const int stem = (int)length - (has_ending ? 5 : 0);
    gw_text marks = {0};

    if (trace->edition > 1)
        gw_text_add(&marks, ".%" PRIu64, trace->edition);
    if (rank > 0)
        gw_text_add(&marks, ".rank%d", rank);
    snprintf(trace->path, sizeof trace->path, "%.*s%.40s%.5s", stem, wanted, marks.chars,
             wanted + stem);
}

void gw_trace_create_file(gw_trace *trace, int rank)
{
    struct stat facts;

    for (;; trace->edition++) {
        spell_path(trace, rank);
        /* Opening a pipe would otherwise wait for a reader. */
        trace->descriptor =
            open(trace->path, O_WRONLY | O_CREAT | O_CLOEXEC | O_NONBLOCK | O_NOCTTY, 0666);
        if (trace->descriptor < 0 || fstat(trace->descriptor, &facts) != 0)
            refuse_as_errno(trace);
        else if (!S_ISREG(facts.st_mode))
            refuse(trace, "it is not a regular file");
        if (trace->error.status != GW_OK || rank > 0 ||
            flock(trace->descriptor, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK)
            break;
        close(trace->descriptor);
    }
    gw_trace_restart_file(trace);
}

void gw_trace_restart_file(gw_trace *trace)
{
    trace->written = 0;
    if (trace->error.status == GW_OK && ftruncate(trace->descriptor, 0) != 0)
        refuse_as_errno(trace);
    gw_trace_write(trace, gw_trace_head, strlen(gw_trace_head));
}

void gw_trace_write(gw_trace *trace, const char *text, size_t length)
{
    struct rlimit limit;

    /* Passing this limit would raise a signal that ends the process. */
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && trace->written + length > limit.rlim_cur)
        refuse(trace, "it would pass the limit of `ulimit -f`");
    for (size_t done = 0; trace->error.status == GW_OK && done < length;) {
        const ssize_t put =
            pwrite(trace->descriptor, text + done, length - done, (off_t)(trace->written + done));
        if (put < 0 && errno != EINTR)
            refuse_as_errno(trace);
        done += (size_t)GW_MAX(put, 0);
    }
    trace->written += length;
}

void gw_trace_end_file(gw_trace *trace)
{
    gw_trace_write(trace, gw_trace_tail, strlen(gw_trace_tail));
    /* A network file system may report a full disk only here. */
    if (trace->descriptor >= 0 && close(trace->descriptor) != 0)
        refuse_as_errno(trace);
    trace->descriptor = -1;
}
