/* From records to events of the Chrome trace format. Numbers are whole, so no locale matters. */
#include "runtime/trace/parts.h"

#include <inttypes.h>
#include <jansson.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum {
    /* A byte of text takes at most 6 in JSON. */
    LONGEST_ENTRY = 6 * (GW_TEXTS * GW_LONGEST_TRACED_TEXT + GW_ERROR_SIZE) + 1024
};

/* Its one event is there so that every other can begin with a comma. */
const char gw_trace_head[] =
    "{\"otherData\":{\"format\":\"gradweave-trace\",\"version\":1},\"traceEvents\":[\n"
    "{\"ph\":\"M\",\"name\":\"process_sort_index\",\"pid\":1,\"args\":{\"sort_index\":0}}";
const char gw_trace_tail[] = "\n]}\n";

typedef struct gw_track {
    gw_venue venue;
    int place;
    int64_t busy_until;
} track;

typedef struct sheet {
    char *at, *end;
    bool out_of_memory;
} sheet;

GW_PRINTF(2, 3) static void put(sheet *s, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    s->at += vsnprintf(s->at, (size_t)(s->end - s->at), format, arguments);
    va_end(arguments);
}

/* Spells each byte that is not UTF-8 as \xHH. */
static json_t *string_of(const char *text)
{
    char mended[4 * GW_ERROR_SIZE];
    char *at = mended;
    json_t *string = json_string(text);

    if (string != NULL)
        return string;
    while (*text != '\0') {
        const size_t length = gw_text_character(text);
        at = length > 0 ? mempcpy(at, text, length)
                        : at + snprintf(at, 5, "\\x%02X", (unsigned char)*text);
        text += GW_MAX(length, 1);
    }
    return json_stringn(mended, (size_t)(at - mended));
}

static void put_text(sheet *s, const char *before, const char *text)
{
    json_t *string = string_of(text);

    s->at = stpcpy(s->at, before);
    const size_t length = json_dumpb(string, s->at, (size_t)(s->end - s->at), JSON_ENCODE_ANY);
    s->at += length;
    s->out_of_memory |= length == 0;
    json_decref(string);
}

static void put_microseconds(sheet *s, const char *key, int64_t nanoseconds)
{
    put(s, ",\"%s\":%" PRId64 ".%03d", key, nanoseconds / 1000, (int)(nanoseconds % 1000));
}

/* Viewers take ids for the system's, so none is 0 and no two ranks share one. */
static void put_head(sheet *s, const gw_printer *p, char phase, size_t track_number)
{
    put(s, ",\n{\"ph\":\"%c\",\"pid\":%d,\"tid\":%zu", phase, p->comm->rank + 1,
        track_number * (size_t)p->comm->size + (size_t)p->comm->rank + 1);
}

static void put_metadata(sheet *s, const gw_printer *p, size_t track_number, const char *name,
                         size_t order)
{
    const char *of = track_number > 0 ? "thread" : "process";

    put_head(s, p, 'M', track_number);
    put(s, ",\"name\":\"%s_name\"", of);
    put_text(s, ",\"args\":{\"name\":", name);
    put(s, "}}");
    put_head(s, p, 'M', track_number);
    put(s, ",\"name\":\"%s_sort_index\",\"args\":{\"sort_index\":%zu}}", of, order);
}

static void put_rank(sheet *s, const gw_printer *p)
{
    const gw_trace *trace = p->trace;
    char host[256] = "";
    gw_text name = {0};

    gethostname(host, sizeof host - 1);
    gw_text_add(&name, "rank %d on %s", p->comm->rank, host);
    if (trace->log.dropped > 0)
        gw_text_add(&name, " (%" PRIu64 " events dropped)", trace->log.dropped);
    put_metadata(s, p, 0, name.chars, (size_t)p->comm->rank);

    put_head(s, p, 'i', 0);
    put_microseconds(s, "ts", gw_trace_time(trace, trace->first.when));
    put(s, ",\"s\":\"p\",\"cat\":\"trace\",\"name\":\"start\"");
    put(s, ",\"args\":{\"rank\":%d,\"ranks\":%d,\"dropped\":%" PRIu64, p->comm->rank, p->comm->size,
        trace->log.dropped);
    put_microseconds(s, "clock_error_us",
                     llround(1e9 * fmax(trace->first.error, trace->last.error)));
    if (p->comm->failed)
        put_text(s, ",\"failure\":", p->comm->failure.text);
    put(s, "}}");
}

static void add_track(sheet *s, gw_printer *p, const gw_record *r, size_t siblings)
{
    const gw_venue venue = r->facts.venue;
    gw_text name = {0};

    if (venue == GW_VENUE_THREAD)
        gw_text_add(&name, "%s", r->texts[GW_TEXT_THREAD]);
    else if (venue == GW_VENUE_GPU)
        gw_text_add(&name, "GPU %d #%zu", r->facts.place, siblings + 1);
    else
        gw_text_add(&name, "%s #%zu", r->texts[GW_TEXT_NAME], siblings + 1);
    s->out_of_memory |= !gw_array_push(&p->tracks, (track){venue, r->facts.place});
    put_metadata(s, p, p->tracks.count, name.chars, ((size_t)venue << 24) + p->tracks.count);
}

/*
 * Numbers from 1. Records come in the order of their ends, so taking the track that fell idle last
 * needs the fewest.
 */
static size_t choose_track(sheet *s, gw_printer *p, const gw_record *r, int64_t start, int64_t end)
{
    track *best = NULL;
    size_t siblings = 0;

    for (size_t i = 0; i < p->tracks.count; i++) {
        track *t = &p->tracks.at[i];
        if (t->venue != r->facts.venue || t->place != r->facts.place)
            continue;
        siblings++;
        if ((t->venue == GW_VENUE_THREAD || t->busy_until < start) &&
            (best == NULL || t->busy_until > best->busy_until))
            best = t;
    }
    if (best == NULL) {
        add_track(s, p, r, siblings);
        if (s->out_of_memory)
            return 0;
        best = &p->tracks.at[p->tracks.count - 1];
    }
    best->busy_until = end;
    return (size_t)(best - p->tracks.at) + 1;
}

static void put_record(sheet *s, gw_printer *p, const gw_record *r)
{
    static const char *const categories[] = {"kernel", "copy", "transfer", "wait", "launch"};
    const gw_facts *f = &r->facts;
    const int64_t start = gw_trace_time(p->trace, f->start);
    const int64_t end = gw_trace_time(p->trace, fmax(f->start, f->end));

    put_head(s, p, 'X', choose_track(s, p, r, start, end));
    put_microseconds(s, "ts", start);
    put_microseconds(s, "dur", end - start);
    put(s, ",\"cat\":\"%s\"", categories[f->activity]);
    put_text(s, ",\"name\":", r->texts[GW_TEXT_NAME]);
    put(s, ",\"args\":");

    char *brace = s->at;
    if (r->texts[GW_TEXT_PLAN][0] != '\0')
        put_text(s, ",\"plan\":", r->texts[GW_TEXT_PLAN]);
    if (r->texts[GW_TEXT_TENSOR][0] != '\0')
        put_text(s, ",\"tensor\":", r->texts[GW_TEXT_TENSOR]);
    if (f->step != GW_NO_STEP)
        put(s, ",\"step\":%" PRIu64, f->step);
    if (f->node >= 0)
        put(s, ",\"node\":%d", f->node);
    if (f->peer >= 0)
        put(s, ",\"peer\":%d", f->peer);
    if (f->bytes > 0 || f->activity == GW_ACTIVITY_TRANSFER)
        put(s, ",\"bytes\":%" PRIu64, f->bytes);
    if (f->unfinished)
        put(s, ",\"unfinished\":true");
    put(s, s->at > brace ? "}}" : ",}}");
    *brace = '{';
}

gw_status gw_printer_fill(gw_printer *printer, char page[GW_TRACE_PAGE], size_t *length)
{
    sheet s = {page, page + GW_TRACE_PAGE};
    gw_record record;

    if (!printer->begun)
        put_rank(&s, printer);
    printer->begun = true;
    while (!printer->done && s.end - s.at > LONGEST_ENTRY) {
        printer->done =
            s.out_of_memory || !gw_log_next(&printer->trace->log, &printer->cursor, &record);
        if (!printer->done)
            put_record(&s, printer, &record);
    }
    *length = s.out_of_memory ? 0 : (size_t)(s.at - page);
    return s.out_of_memory ? gw_fail_memory("printing a trace") : GW_OK;
}
