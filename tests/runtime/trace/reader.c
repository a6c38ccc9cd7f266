#include "tests/runtime/trace/reader.h"

#include <unistd.h>

static const char *text_at(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text != NULL ? text : "";
}

static int64_t number_at(const json_t *object, const char *key)
{
    const json_t *number = json_object_get(object, key);
    return number != NULL ? json_integer_value(number) : -1;
}

static slice slice_of(const json_t *event)
{
    const json_t *args = json_object_get(event, "args");
    const int64_t start = llround(1e3 * json_number_value(json_object_get(event, "ts")));

    return (slice){(int)number_at(event, "pid") - 1,
                   (int)number_at(event, "tid"),
                   start,
                   start + llround(1e3 * json_number_value(json_object_get(event, "dur"))),
                   text_at(event, "cat"),
                   text_at(event, "name"),
                   text_at(args, "plan"),
                   text_at(args, "tensor"),
                   number_at(args, "step"),
                   number_at(args, "node"),
                   number_at(args, "peer"),
                   number_at(args, "bytes"),
                   json_is_true(json_object_get(args, "unfinished"))};
}

static int by_track_and_start(const void *first, const void *second)
{
    const slice *a = first;
    const slice *b = second;

    if (a->track != b->track)
        return a->track - b->track;
    if (a->start != b->start)
        return a->start < b->start ? -1 : 1;
    return (a->end < b->end) - (a->end > b->end);
}

static void assert_nested(trace t)
{
    for (const slice *a = t.slices; a < t.end; a++) {
        assert_true(a->start >= 0 && a->end >= a->start);
        for (const slice *b = a + 1; b < t.end && b->track == a->track && b->start < a->end; b++)
            assert_true(b->end <= a->end && b->rank == a->rank &&
                        strcmp(a->category, "transfer") != 0);
    }
}

trace trace_read(const char *path)
{
    json_error_t error;
    trace t = {json_load_file(path, JSON_REJECT_DUPLICATES, &error)};

    if (t.json == NULL)
        fail_msg("%s, line %d: %s", path, error.line, error.text);
    assert_int_equal(unlink(path), 0);
    const json_t *events = json_object_get(t.json, "traceEvents");
    t.slices = t.end = calloc(json_array_size(events), sizeof *t.slices);
    for (size_t i = 0; i < json_array_size(events); i++)
        if (strcmp(text_at(json_array_get(events, i), "ph"), "X") == 0)
            *t.end++ = slice_of(json_array_get(events, i));
    qsort(t.slices, (size_t)(t.end - t.slices), sizeof *t.slices, by_track_and_start);
    assert_nested(t);
    return t;
}

void trace_free(trace t)
{
    json_decref(t.json);
    free(t.slices);
}

const json_t *trace_fact(trace t, int rank, const char *key)
{
    const json_t *events = json_object_get(t.json, "traceEvents");

    for (size_t i = 0; i < json_array_size(events); i++) {
        const json_t *args = json_object_get(json_array_get(events, i), "args");
        if (number_at(args, "rank") == rank)
            return json_object_get(args, key);
    }
    return NULL;
}

bool slice_is(const slice *s, int rank, const char *category, const char *tensor, int64_t step)
{
    return s->rank == rank && strcmp(s->category, category) == 0 &&
           (tensor == NULL || strcmp(s->tensor, tensor) == 0) && (step < 0 || s->step == step);
}

size_t trace_count(trace t, int rank, const char *category, const char *tensor, int64_t step)
{
    size_t count = 0;

    for (const slice *s = t.slices; s < t.end; s++)
        count += slice_is(s, rank, category, tensor, step);
    return count;
}

const char *trace_path(const char *ending)
{
    static char path[64];
    static int job;

    if (job == 0) {
        job = getpid();
        MPI_Bcast(&job, 1, MPI_INT, 0, MPI_COMM_WORLD);
    }
    snprintf(path, sizeof path, "trace-%d%s", job, ending);
    return path;
}

gw_engine *traced_engine(const char *options)
{
    char all[256];

    snprintf(all, sizeof all, "trace=%s %s", trace_path(".json"), options);
    return world_engine(all);
}

trace trace_of(gw_engine *engine)
{
    assert_ok(gw_engine_destroy(engine));
    return world_rank == 0 ? trace_read(trace_path(".json")) : (trace){0};
}
