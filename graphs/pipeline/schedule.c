/*
 * In all four schedules a lane runs some forward passes, then alternates forward and backward, and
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

static int *ends_at(const gw_schedule *s, gw_stage_pass station)
{
    return &s->ends[((size_t)station.stage * GW_PASS_KINDS + station.kind) * s->microbatches];
}

static int duration(const gw_schedule *s, gw_pass_kind kind)
{
    return kind == GW_PASS_BACKWARD && s->last_kind == GW_PASS_BACKWARD ? 2 : 1;
}

/* A lane's order */

static int laps(const gw_schedule *s)
{
    return (s->stages + s->lanes - 1) / s->lanes;
}

/*
 * Micro-batches go round the lanes in groups, lap by lap. A group smaller than the lanes would
 * leave them waiting for each lap, so those left over join the other groups. Returns a group's
 * first micro-batch.
 */
static int group_start(const gw_schedule *s, int group)
{
    const int groups = GW_MAX(s->microbatches / s->lanes, 1);
    return group * (s->microbatches / groups) + GW_MIN(group, s->microbatches % groups);
}

static int warm_up(const gw_schedule *s, int lane)
{
    const int lanes_after = s->lanes - 1 - lane;

    if (s->id == GW_SCHEDULE_GPIPE)
        return s->microbatches;
    if (s->id == GW_SCHEDULE_INTERLEAVED)
        return 2 * lanes_after + (laps(s) - 1) * group_start(s, 1);
    return lanes_after;
}

/* Walks a lane's passes of one kind. */
typedef struct walk {
    gw_pass_kind kind;
    int group, lap, microbatch;
} walk;

/* Appends the walk's next pass, unless the last lap has no stage for this lane. */
static void advance(gw_schedule *s, int lane, walk *w)
{
    const int lap = w->kind == GW_PASS_FORWARD ? w->lap : laps(s) - 1 - w->lap;
    const int stage = lap * s->lanes + lane;

    if (stage < s->stages)
        s->turns[s->count++] = (gw_scheduled_pass){{stage, w->kind}, w->microbatch};
    if (++w->microbatch < group_start(s, w->group + 1))
        return;
    w->lap = (w->lap + 1) % laps(s);
    w->group += w->lap == 0;
    w->microbatch = group_start(s, w->group);
}

static void append_lane(gw_schedule *s, int lane)
{
    const int visits = laps(s) * s->microbatches;
    /* By how many rounds each kind trails the forward passes. Late weight passes fill the drain. */
    const int delays[] = {0, warm_up(s, lane), warm_up(s, lane) + lane};
    walk walks[] = {{GW_PASS_FORWARD}, {GW_PASS_BACKWARD}, {GW_PASS_WEIGHT}};

    for (int round = 0; round < visits + delays[GW_PASS_WEIGHT]; round++)
        for (gw_pass_kind kind = GW_PASS_FORWARD; kind < GW_PASS_KINDS; kind++)
            if (kind <= s->last_kind && round >= delays[kind] && round - delays[kind] < visits)
                advance(s, lane, &walks[kind]);
}

/* The timeline */

typedef struct lane_clock {
    gw_scheduled_pass *next, *stop;
    int now;
} lane_clock;

/* When what `turn` needs from another pass is there; -1 if that pass has no time yet. */
static int ready_at(const gw_schedule *s, const gw_scheduled_pass *turn)
{
    gw_stage_pass source = turn->station;

    if (source.kind == GW_PASS_FORWARD)
        source.stage--;
    else if (source.kind == GW_PASS_BACKWARD && source.stage < s->stages - 1)
        source.stage++;
    else
        source.kind--;
    if (source.stage < 0)
        return 0;
    const int end = ends_at(s, source)[turn->microbatch];
    return end > 0 ? end : -1;
}

/* Gives times to as many of a lane's passes as can run, and returns how many that was. */
static size_t run_lane(gw_schedule *s, lane_clock *lane)
{
    const gw_scheduled_pass *first = lane->next;

    for (; lane->next < lane->stop && ready_at(s, lane->next) >= 0; lane->next++) {
        gw_scheduled_pass *turn = lane->next;
        turn->start = GW_MAX(lane->now, ready_at(s, turn));
        turn->end = lane->now = turn->start + duration(s, turn->station.kind);
        ends_at(s, turn->station)[turn->microbatch] = turn->end;
    }
    s->ticks = GW_MAX(s->ticks, lane->now);
    return (size_t)(lane->next - first);
}

static int by_start(const void *a, const void *b)
{
    const gw_scheduled_pass *x = a;
    const gw_scheduled_pass *y = b;
    return x->start != y->start ? x->start - y->start : x->station.stage - y->station.stage;
}

static gw_status lay_out(gw_schedule *s, lane_clock *lanes)
{
    for (int lane = 0; lane < s->lanes; lane++) {
        lanes[lane].next = s->turns + s->count;
        append_lane(s, lane);
        lanes[lane].stop = s->turns + s->count;
    }
    for (size_t timed = 0, before; timed < s->count;) {
        before = timed;
        for (int lane = 0; lane < s->lanes; lane++)
            timed += run_lane(s, &lanes[lane]);
        if (timed == before)
            return gw_fail(GW_ERR_GRAPH, "the schedule's ranks would wait for each other for ever");
    }
    qsort(s->turns, s->count, sizeof *s->turns, by_start);
    return GW_OK;
}

gw_status gw_schedule_make(gw_schedule_id id, int stages, int microbatches, int lanes,
                           gw_schedule *schedule)
{
    const size_t visits = (size_t)stages * (size_t)microbatches;

    assert(microbatches >= 1 && lanes >= 1);
    assert(stages == lanes || (stages > lanes && id == GW_SCHEDULE_INTERLEAVED));
    *schedule = (gw_schedule){id, stages, microbatches, lanes,
                              id == GW_SCHEDULE_ZERO_BUBBLE ? GW_PASS_WEIGHT : GW_PASS_BACKWARD};
    if (visits > MOST_VISITS)
        return gw_fail(GW_ERR_OPTION, "%d stages times %d micro-batches pass the limit of %d",
                       stages, microbatches, MOST_VISITS);

    lane_clock *clocks = gw_zeroed((size_t)lanes, sizeof *clocks);
    schedule->turns = gw_zeroed(visits * GW_PASS_KINDS, sizeof *schedule->turns);
    schedule->ends = gw_zeroed(visits * GW_PASS_KINDS, sizeof *schedule->ends);
    const gw_status status = clocks != NULL && schedule->turns != NULL && schedule->ends != NULL
                                 ? lay_out(schedule, clocks)
                                 : gw_fail_memory("a schedule");
    free(clocks);
    return status;
}

void gw_schedule_free(gw_schedule *schedule)
{
    free(schedule->turns);
    free(schedule->ends);
    *schedule = (gw_schedule){0};
}

int gw_schedule_in_flight(const gw_schedule *schedule, gw_stage_pass from, int stage)
{
    const int *entered = ends_at(schedule, from);
    const int *left = ends_at(schedule, (gw_stage_pass){stage, schedule->last_kind});
    int most = 0;

    for (int newest = 0, oldest = 0; newest < schedule->microbatches; newest++) {
        while (left[oldest] <= entered[newest] - duration(schedule, from.kind))
            oldest++;
        most = GW_MAX(most, newest + 1 - oldest);
    }
    return most;
}

double gw_schedule_idle_share(const gw_schedule *schedule)
{
    const double busy = (double)TICKS_A_VISIT * schedule->stages * schedule->microbatches;
    return 1 - busy / ((double)schedule->lanes * schedule->ticks);
}
