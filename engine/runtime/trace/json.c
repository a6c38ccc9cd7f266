/* From records to events of the Chrome trace format. */
#include "runtime/trace/internal.h"

#include <inttypes.h>
#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum {
    /* Of all events for one record. A byte of text takes at most 6 in JSON. */
    LONGEST_ENTRY = 6 * GW_TEXTS * GW_LONGEST_TRACED_TEXT + 1024
};

/* The head has an event so that every other can begin with a comma. */
const char gw_trace_head[] =
    "{\"otherData\":{\"format\":\"gradweave-trace\",\"version\":1},\"traceEvents\":[\n"
    "{\"ph\":\"M\",\"name\":\"process_sort_index\",\"pid\":1,\"args\":{\"sort_index\":0}}";
const char gw_trace_tail[] = "\n]}\n";

typedef struct gw_track {
    gw_track_kind kind;
    int place;
    int64_t busy_until;
} track;

static json_t *string_of(const char *text)
{
    char valid[4 * GW_ERROR_SIZE];

    gw_text_to_utf8(text, valid);
    return json_string(valid);
}

static json_t *microseconds(int64_t nanoseconds)
{
    return json_real((double)nanoseconds / 1e3);
}

/* Prints an event with these fields, and releases them. Track 0 is the rank as a whole. */
static void put(gw_printer *p, char phase, size_t track_number, json_t *fields)
{
    const size_t rank = (size_t)p->comm->rank;
    char *at = p->page + p->length;

    /* Viewers take ids for the system's, so none is 0 and no two ranks share one. */
    at += snprintf(at, 128, ",\n{\"ph\":\"%c\",\"pid\":%zu,\"tid\":%zu,", phase, rank + 1,
                   track_number * (size_t)p->comm->size + rank + 1);
    const size_t length = json_dumpb(fields, at, (size_t)(p->page + GW_TRACE_PAGE - at),
                                     JSON_COMPACT | JSON_EMBED | JSON_REAL_PRECISION(15));
    p->length = (size_t)(stpcpy(at + length, "}") - p->page);
    p->out_of_memory |= length == 0;
    json_decref(fields);
}

static void name_track(gw_printer *p, size_t number, const char *name, size_t order)
{
    const char *of = number > 0 ? "thread" : "process";

    put(p, 'M', number,
        json_pack("{ss+ s{so}}", "name", of, "_name", "args", "name", string_of(name)));
    put(p, 'M', number,
        json_pack("{ss+ s{sI}}", "name", of, "_sort_index", "args", "sort_index",
                  (json_int_t)order));
}

static void put_rank(gw_printer *p)
{
    const gw_comm *comm = p->comm;
    const gw_trace *trace = gw_trace_of(comm);
    const uint64_t dropped = trace->dropped;
    char host[256] = "";
    gw_text name = {0};

    gethostname(host, sizeof host - 1);
    gw_text_add(&name, "rank %d on %s", comm->rank, host);
    if (dropped > 0)
        gw_text_add(&name, " (%" PRIu64 " events dropped)", dropped);
    name_track(p, 0, name.chars, (size_t)comm->rank);

    json_t *args =
        json_pack("{si si sI so so*}", "rank", comm->rank, "ranks", comm->size, "dropped",
                  (json_int_t)dropped, "clock_error_us",
                  microseconds(llround(1e9 * fmax(trace->first.error, trace->last.error))),
                  "failure", comm->failed ? string_of(comm->failure.text) : NULL);
    put(p, 'i', 0,
        json_pack("{so ss ss ss so}", "ts", microseconds(gw_trace_time(trace, trace->first.when)),
                  "s", "p", "cat", "trace", "name", "start", "args", args));
}

/*
 * The number, from 1, of a track for the record. Records come in the order of their ends, so taking
 * the track that fell idle last needs the fewest.
 */
static size_t choose_track(gw_printer *p, const gw_record *r, int64_t start, int64_t end)
{
    track *best = NULL;
    size_t siblings = 0;

    for (size_t i = 0; i < p->tracks.count; i++) {
        track *t = &p->tracks.at[i];
        if (t->kind != r->track_kind || t->place != r->place)
            continue;
        siblings++;
        if ((t->kind == GW_TRACK_THREAD || t->busy_until < start) &&
            (best == NULL || t->busy_until > best->busy_until))
            best = t;
    }
    if (best != NULL) {
        best->busy_until = end;
        return (size_t)(best - p->tracks.at) + 1;
    }

    gw_text name = {0};
    if (r->track_kind == GW_TRACK_THREAD)
        gw_text_add(&name, "%s", r->texts[GW_TEXT_THREAD]);
    else if (r->track_kind == GW_TRACK_GPU)
        gw_text_add(&name, "GPU %d #%zu", r->place, siblings + 1);
    else
        gw_text_add(&name, "%s #%zu", r->texts[GW_TEXT_NAME], siblings + 1);
    p->out_of_memory |= !gw_array_push(&p->tracks, (track){r->track_kind, r->place, end});
    name_track(p, p->tracks.count, name.chars, ((size_t)r->track_kind << 24) + p->tracks.count);
    return p->tracks.count;
}

static void put_record(gw_printer *p, const gw_record *r)
{
    static const char *const categories[] = {"kernel", "copy",   "transfer",
                                             "wait",   "launch", "task"};
    const int64_t start = gw_trace_time(gw_trace_of(p->comm), r->start);
    const int64_t end = gw_trace_time(gw_trace_of(p->comm), fmax(r->start, r->end));
    const char *plan = r->texts[GW_TEXT_PLAN];
    const char *tensor = r->texts[GW_TEXT_TENSOR];
    const bool has_bytes = r->bytes > 0 || r->activity == GW_ACTIVITY_TRANSFER;

    /* "o*" leaves out a key whose value is NULL. */
    json_t *args =
        json_pack("{so* so* so* so* so* so* so*}", "plan", *plan != '\0' ? string_of(plan) : NULL,
                  "tensor", *tensor != '\0' ? string_of(tensor) : NULL, "step",
                  r->step != GW_NO_STEP ? json_integer((json_int_t)r->step) : NULL, "node",
                  r->node >= 0 ? json_integer(r->node) : NULL, "peer",
                  r->peer >= 0 ? json_integer(r->peer) : NULL, "bytes",
                  has_bytes ? json_integer((json_int_t)r->bytes) : NULL, "unfinished",
                  r->unfinished ? json_true() : NULL);
    put(p, 'X', choose_track(p, r, start, end),
        json_pack("{so so ss so so}", "ts", microseconds(start), "dur", microseconds(end - start),
                  "cat", categories[r->activity], "name", string_of(r->texts[GW_TEXT_NAME]), "args",
                  args));
}

gw_status gw_trace_print_page(gw_printer *printer)
{
    gw_record record;

    printer->length = 0;
    if (!printer->begun)
        put_rank(printer);
    printer->begun = true;
    while (!printer->done && printer->length + LONGEST_ENTRY < GW_TRACE_PAGE) {
        printer->done = printer->out_of_memory || !gw_trace_next_record(printer, &record);
        if (!printer->done)
            put_record(printer, &record);
    }
    printer->length = printer->out_of_memory ? 0 : printer->length;
    return printer->out_of_memory ? gw_fail_memory("printing a trace") : GW_OK;
}
