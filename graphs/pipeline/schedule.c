/*
 * In all four schedules a rank runs some forward passes, then alternates forward and backward, and
 * then drains. They differ in the length of that warm-up, and in when the weight passes come.
 */
#include "graphs/pipeline/schedule.h"

#include "base/array.h"

#include <assert.h>
#include <stdlib.h>

enum {
    MOST_VISITS = 1 << 20, /* of micro-batches to stages */
    TICKS_A_VISIT = 3
};

const char *gw_pass_name(gw_pass_kind kind)
{
    static const char *const names[] = {"forward", "backward", "weight"};
    return names[kind];
}

static int *ends_at(const gw_schedule *s, int stage, gw_pass_kind kind)
{
    return &s->ends[((size_t)stage * GW_PASS_KINDS + kind) * s->microbatches];
}

static int duration(const gw_schedule *s, gw_pass_kind kind)
{
    return kind == GW_PASS_BACKWARD && s->last_kind == GW_PASS_BACKWARD ? 2 : 1;
}

/* A rank's order */

/* How often a micro-batch goes round the ranks, which is the most stages that a rank has. */
static int laps(const gw_schedule *s)
{
    return (s->stages + s->ranks - 1) / s->ranks;
}

/*
 * Micro-batches go round the ranks in groups, lap by lap. A group smaller than the ranks would
 * leave them waiting for each lap, so those left over join the other groups. Returns a group's
 * first micro-batch.
 */
static int group_start(const gw_schedule *s, int group)
{
    const int groups = GW_MAX(s->microbatches / s->ranks, 1);
    return group * (s->microbatches / groups) + GW_MIN(group, s->microbatches % groups);
}

static int warm_up(const gw_schedule *s, int rank)
{
    const int ranks_after = s->ranks - 1 - rank;

    if (s->id == GW_SCHEDULE_GPIPE)
        return s->microbatches;
    if (s->id == GW_SCHEDULE_INTERLEAVED)
        return 2 * ranks_after + (laps(s) - 1) * group_start(s, 1);
    return ranks_after;
}

/* Walks a rank's passes of one kind. */
typedef struct walk {
    gw_pass_kind kind;
    int group, lap, microbatch;
} walk;

/* Appends the walk's next pass, unless the last lap has no stage for this rank. */
static void advance(gw_schedule *s, int rank, walk *w)
{
    const int lap = w->kind == GW_PASS_FORWARD ? w->lap : laps(s) - 1 - w->lap;
    const int stage = lap * s->ranks + rank;

    if (stage < s->stages)
        s->passes[s->count++] = (gw_scheduled_pass){stage, w->kind, w->microbatch};
    if (++w->microbatch < group_start(s, w->group + 1))
        return;
    w->lap = (w->lap + 1) % laps(s);
    w->group += w->lap == 0;
    w->microbatch = group_start(s, w->group);
}

static void append_rank(gw_schedule *s, int rank)
{
    const int visits = laps(s) * s->microbatches;
    /* By how many rounds each kind trails the forward passes. Late weight passes fill the drain. */
    const int delays[] = {0, warm_up(s, rank), warm_up(s, rank) + rank};
    walk walks[] = {{GW_PASS_FORWARD}, {GW_PASS_BACKWARD}, {GW_PASS_WEIGHT}};

    for (int round = 0; round < visits + delays[GW_PASS_WEIGHT]; round++)
        for (gw_pass_kind kind = GW_PASS_FORWARD; kind < GW_PASS_KINDS; kind++)
            if (kind <= s->last_kind && round >= delays[kind] && round - delays[kind] < visits)
                advance(s, rank, &walks[kind]);
}

/* The timeline */

/* The passes of one rank that have no time yet. */
typedef struct timeline {
    gw_scheduled_pass *next, *stop;
    int now;
} timeline;

/* The tick at which the input of `pass` is ready; -1 if the pass that makes it has no time yet. */
static int ready_at(const gw_schedule *s, const gw_scheduled_pass *pass)
{
    gw_scheduled_pass source = *pass;

    if (source.kind == GW_PASS_FORWARD)
        source.stage--;
    else if (source.kind == GW_PASS_BACKWARD && source.stage < s->stages - 1)
        source.stage++;
    else
        source.kind--;
    if (source.stage < 0)
        return 0;
    const int end = ends_at(s, source.stage, source.kind)[pass->microbatch];
    return end > 0 ? end : -1;
}

/* Gives times to as many of a rank's passes as can run, and returns how many that was. */
static int run_rank(gw_schedule *s, timeline *rank)
{
    const gw_scheduled_pass *first = rank->next;

    for (; rank->next < rank->stop && ready_at(s, rank->next) >= 0; rank->next++) {
        gw_scheduled_pass *pass = rank->next;
        pass->start = GW_MAX(rank->now, ready_at(s, pass));
        pass->end = rank->now = pass->start + duration(s, pass->kind);
        ends_at(s, pass->stage, pass->kind)[pass->microbatch] = pass->end;
    }
    s->ticks = GW_MAX(s->ticks, rank->now);
    return (int)(rank->next - first);
}

static int by_start(const void *a, const void *b)
{
    const gw_scheduled_pass *x = a;
    const gw_scheduled_pass *y = b;
    return x->start != y->start ? x->start - y->start : x->stage - y->stage;
}

static gw_status lay_out(gw_schedule *s, size_t most_passes)
{
    GW_AUTOFREE timeline *ranks = gw_zeroed((size_t)s->ranks, sizeof *ranks);

    s->passes = gw_zeroed(most_passes, sizeof *s->passes);
    s->ends = gw_zeroed(most_passes, sizeof *s->ends);
    s->firsts = gw_zeroed((size_t)s->ranks, sizeof *s->firsts);
    if (ranks == NULL || s->firsts == NULL || s->passes == NULL || s->ends == NULL)
        return gw_fail_memory("a schedule");
    for (int rank = 0; rank < s->ranks; rank++) {
        ranks[rank].next = s->passes + s->count;
        append_rank(s, rank);
        ranks[rank].stop = s->passes + s->count;
    }
    for (int timed = 0, before; timed < s->count;) {
        before = timed;
        for (int rank = 0; rank < s->ranks; rank++)
            timed += run_rank(s, &ranks[rank]);
        if (timed == before)
            return gw_fail(GW_ERR_GRAPH, "the schedule's ranks would wait for each other for ever");
    }
    qsort(s->passes, (size_t)s->count, sizeof *s->passes, by_start);
    for (int i = s->count; i-- > 0;) {
        int *first = &s->firsts[s->passes[i].stage % s->ranks];
        s->passes[i].next = *first > 0 ? *first : s->count;
        *first = i;
    }
    return GW_OK;
}

gw_status gw_schedule_make(gw_schedule_id id, int stages, int microbatches, int ranks,
                           gw_schedule *schedule)
{
    const size_t visits = (size_t)stages * (size_t)microbatches;

    assert(microbatches >= 1 && ranks >= 1);
    assert(stages == ranks || (stages > ranks && id == GW_SCHEDULE_INTERLEAVED));
    *schedule = (gw_schedule){id, stages, microbatches, ranks,
                              id == GW_SCHEDULE_ZERO_BUBBLE ? GW_PASS_WEIGHT : GW_PASS_BACKWARD};
    if (visits > MOST_VISITS)
        return gw_fail(GW_ERR_OPTION, "%d stages times %d micro-batches pass the limit of %d",
                       stages, microbatches, MOST_VISITS);
    return lay_out(schedule, visits * GW_PASS_KINDS);
}

void gw_schedule_free(gw_schedule *schedule)
{
    free(schedule->passes);
    free(schedule->firsts);
    free(schedule->ends);
    *schedule = (gw_schedule){0};
}

int gw_schedule_in_flight(const gw_schedule *schedule, gw_pass_kind kind, int from, int to)
{
    const int *entered = ends_at(schedule, from, kind);
    const int *left = ends_at(schedule, to, schedule->last_kind);
    int most = 0;

    for (int newest = 0, oldest = 0; newest < schedule->microbatches; newest++) {
        while (left[oldest] <= entered[newest] - duration(schedule, kind))
            oldest++;
        most = GW_MAX(most, newest + 1 - oldest);
    }
    return most;
}

double gw_schedule_idle_share(const gw_schedule *schedule)
{
    const double busy = (double)TICKS_A_VISIT * schedule->stages * schedule->microbatches;
    return 1 - busy / ((double)schedule->ranks * schedule->ticks);
}
