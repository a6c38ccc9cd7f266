/*
 * Which phase each job belongs to.
 *
 * A phase waits for all that any of its kernels needs, which could close a cycle among the ranks.
 * It cannot if every transfer waits only for transfers before it in program order. So each phase
 * has a deadline, an index in that order: it waits for no transfer from there on, and no transfer
 * before it waits for the phase. Receives with one deadline begin a phase, and a kernel joins the
 * last of the phases that it depends on.
 */
#include "graphs/compile/phases.h"
#include "base/map.h"

#include <stdlib.h>

/* Of a phase's copies. The phases of a larger tensor take turns on the bus and the network. */
static const size_t MOST_BYTES = (size_t)64 << 20;

/* Phases run in the order of their deadlines, and then of their numbers. */
typedef struct phase {
    uint32_t deadline;
    size_t received, bytes, cells;
    bool is_private; /* to one job */
} phase;

typedef struct moment {
    uint32_t phase;
    gw_stage_in_phase stage;
} moment;

/* What has been done with a cell so far. */
typedef struct history {
    moment written, used;
    uint32_t after_send; /* the index after that of its last send */
    uint32_t counted_in; /* the phase that last counted it among its cells, plus 1 */
} history;

/* What a job asks of its phase. */
typedef struct needs {
    moment after;
    uint32_t after_send;
    size_t bytes;
    const gw_job *job;
} needs;

typedef struct placer {
    const gw_program *program;
    gw_aliases aliases;
    history *histories;        /* by cell */
    const uint32_t *deadlines; /* by job */
    phase *phases;
    uint32_t count;
    gw_map receiving; /* by deadline, the phase that takes its receives; 0 for none */
    uint32_t spare;   /* the latest that has no receives, and is not private */
    uint32_t index;   /* of the job being placed */
} placer;

static gw_stage_in_phase stage_of(const gw_program *program, const gw_job *job)
{
    if (gw_job_is_transfer(job))
        return job->kind == GW_JOB_RECEIVE ? GW_RECEIVING : GW_SENDING;
    for (size_t i = 0; job->kind == GW_JOB_COPY && i < 2; i++)
        if (program->cells.at[program->uses.at[job->first + i].cell].storage == GW_PINNED)
            return i == 0 ? GW_DOWNLOADING : GW_UPLOADING;
    return job->kind == GW_JOB_PORT ? GW_SENDING : GW_COMPUTING;
}

static bool precedes(const placer *p, moment a, moment b)
{
    if (a.phase == b.phase)
        return a.stage < b.stage;
    if (p->phases[a.phase].deadline == p->phases[b.phase].deadline)
        return a.phase < b.phase;
    return p->phases[a.phase].deadline < p->phases[b.phase].deadline;
}

static moment later(const placer *p, moment a, moment b)
{
    return precedes(p, a, b) ? b : a;
}

static history *history_of(const placer *p, size_t use)
{
    return &p->histories[gw_alias_of(p->aliases, p->program->uses.at[use].cell)];
}

static needs needs_of(const placer *p, const gw_job *job)
{
    const gw_program *program = p->program;
    needs n = {.job = job};

    for (size_t use = job->first; use < job->first + job->count; use++) {
        const history *past = history_of(p, use);
        const bool writes = program->uses.at[use].access & GW_WRITE;
        n.after = later(p, n.after, writes ? past->used : past->written);
        n.after_send = GW_MAX(n.after_send, writes ? past->after_send : 0);
    }
    if (job->kind == GW_JOB_COPY || job->kind == GW_JOB_RECEIVE)
        n.bytes = program->cells.at[program->uses.at[job->first].cell].bytes;
    return n;
}

static bool fits(const placer *p, moment now, const needs *n)
{
    const phase *in = &p->phases[now.phase];

    return !in->is_private && !precedes(p, now, n->after) && n->after_send <= in->deadline &&
           in->bytes + n->bytes <= MOST_BYTES && in->cells + n->job->count <= GW_MAX_OPERANDS;
}

static uint32_t add_phase(placer *p, uint32_t deadline, bool is_private)
{
    p->phases[p->count] = (phase){deadline, .is_private = is_private};
    return p->count++;
}

/* Half of a phase's room is left for what it will send. */
static bool choose_for_receive(placer *p, const needs *n, uint32_t deadline, moment *now)
{
    uint32_t *id = gw_map_at(&p->receiving, deadline);

    if (id == NULL)
        return false;
    if (*id == 0 || precedes(p, (moment){*id, GW_RECEIVING}, n->after) ||
        p->phases[*id].received + n->bytes > MOST_BYTES / 2)
        *id = add_phase(p, deadline, false);
    p->phases[*id].received += n->bytes;
    now->phase = *id;
    return true;
}

static bool choose(placer *p, const gw_job *job, moment *now)
{
    const needs n = needs_of(p, job);
    const uint32_t soonest = GW_MAX(p->index, p->phases[n.after.phase].deadline);
    /* Nothing is known of the caller's kernel, so it must not hold up others' messages. */
    const bool is_private =
        p->program->keeps_order ||
        (job->kind == GW_JOB_COMPUTE && gw_kernel_is_opaque(&p->program->kernels.at[job->id - 1]));

    *now = (moment){n.after.phase, stage_of(p->program, job)};
    if (is_private) {
        now->phase = add_phase(p, soonest, true);
    } else if (job->kind == GW_JOB_RECEIVE) {
        return choose_for_receive(p, &n, GW_MAX(soonest, p->deadlines[p->index]), now);
    } else if (job->kind != GW_JOB_SEND && !fits(p, *now, &n)) {
        if (p->phases[p->spare].deadline > soonest || !fits(p, (moment){p->spare, now->stage}, &n))
            p->spare = add_phase(p, soonest, false);
        now->phase = p->spare;
    }
    return true;
}

static void enter(placer *p, const gw_job *job, moment now)
{
    const gw_program *program = p->program;
    phase *in = &p->phases[now.phase];

    for (size_t use = job->first; use < job->first + job->count; use++) {
        history *past = history_of(p, use);
        /* Not by its alias: a later binding may part the two. */
        uint32_t *counted_in = &p->histories[program->uses.at[use].cell].counted_in;
        if (!gw_job_is_transfer(job) && *counted_in != now.phase + 1) {
            *counted_in = now.phase + 1;
            in->cells++;
        }
        past->used = later(p, past->used, now);
        if (program->uses.at[use].access & GW_WRITE)
            past->written = now;
        if (job->kind == GW_JOB_SEND)
            past->after_send = p->index + 1;
    }
    if (job->kind == GW_JOB_COPY)
        in->bytes += program->cells.at[program->uses.at[job->first].cell].bytes;
}

static int by_place(const void *left, const void *right)
{
    const gw_placed_job *a = left;
    const gw_placed_job *b = right;

    if (a->deadline != b->deadline)
        return a->deadline < b->deadline ? -1 : 1;
    if (a->phase != b->phase)
        return a->phase < b->phase ? -1 : 1;
    if (a->stage != b->stage)
        return a->stage < b->stage ? -1 : 1;
    return a->index < b->index ? -1 : 1;
}

bool gw_place_in_phases(const gw_program *program, gw_aliases aliases, gw_placed_job *placed)
{
    const size_t jobs = program->jobs.count;
    GW_AUTOFREE history *histories = gw_zeroed(program->cells.count, sizeof *histories);
    GW_AUTOFREE phase *phases = gw_zeroed(jobs + 1, sizeof *phases);
    GW_AUTOFREE uint32_t *deadlines = gw_zeroed(jobs, sizeof *deadlines);
    placer p = {program, aliases, histories, deadlines, phases, .count = 1};
    bool ok = histories != NULL && phases != NULL && deadlines != NULL &&
              gw_find_deadlines(program, aliases, deadlines);

    for (moment now; ok && p.index < jobs; p.index++) {
        const gw_job *job = &program->jobs.at[p.index];
        ok = choose(&p, job, &now);
        enter(&p, job, now);
        placed[p.index] =
            (gw_placed_job){*job, now.phase, phases[now.phase].deadline, now.stage, p.index};
    }
    free(p.receiving.entries);
    qsort(placed, jobs, sizeof *placed, by_place);
    return ok;
}
