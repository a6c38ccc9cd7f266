/*
 * Which phase each job belongs to.
 *
 * A phase waits for all that any of its kernels needs, which could close a cycle among the ranks.
 * It cannot if every transfer waits only for transfers before it in program order. So receives
 * gather in one open phase, which closes as soon as a transfer depends on it. A later kernel may
 * join a closed phase, the earliest that it can, if it waits for no transfer after that moment.
 */
#include "graphs/compile/phases.h"

#include <stdlib.h>

#define STILL_OPEN UINT32_MAX

/* Of a phase's copies. The phases of a larger tensor take turns on the bus and the network. */
static const size_t MOST_BYTES = (size_t)128 << 20;

typedef struct phase {
    uint32_t order;     /* in which it has closed */
    uint32_t closed_at; /* the index of a job */
    size_t bytes, cells;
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
    history *histories; /* by cell */
    phase *phases;
    uint32_t count, closed;
    uint32_t open;  /* or STILL_OPEN if none is */
    uint32_t spare; /* the latest that has no receives, and is not private */
    uint32_t index; /* of the job being placed */
} placer;

static gw_stage_in_phase stage_of(const gw_program *program, const gw_job *job)
{
    if (job->kind == GW_JOB_COPY)
        return program->cells.at[program->uses.at[job->first].cell].storage == GW_PINNED
                   ? GW_DOWNLOADING
                   : GW_UPLOADING;
    if (job->kind == GW_JOB_COMPUTE)
        return GW_COMPUTING;
    return job->kind == GW_JOB_RECEIVE ? GW_RECEIVING : GW_SENDING;
}

static moment later(const placer *p, moment a, moment b)
{
    if (a.phase == b.phase)
        return a.stage > b.stage ? a : b;
    return p->phases[a.phase].order > p->phases[b.phase].order ? a : b;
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
    if (job->kind == GW_JOB_COPY)
        n.bytes = program->cells.at[program->uses.at[job->first].cell].bytes;
    return n;
}

static bool fits(const phase *in, const needs *n)
{
    return !in->is_private && n->after_send <= in->closed_at &&
           in->bytes + n->bytes <= MOST_BYTES && in->cells + n->job->count <= GW_MAX_OPERANDS;
}

static void close_phase(placer *p, uint32_t id)
{
    p->phases[id].order = p->closed++;
    p->phases[id].closed_at = p->index;
    if (id == p->open)
        p->open = STILL_OPEN;
}

static uint32_t add_phase(placer *p)
{
    p->phases[p->count] = (phase){STILL_OPEN, STILL_OPEN};
    return p->count++;
}

static uint32_t add_closed_phase(placer *p, bool is_private)
{
    const uint32_t id = add_phase(p);

    close_phase(p, id);
    p->phases[id].is_private = is_private;
    return id;
}

static uint32_t choose(placer *p, const gw_job *job, gw_stage_in_phase stage)
{
    const needs n = needs_of(p, job);
    const bool is_transfer = gw_job_is_transfer(job);
    /* Nothing is known of the caller's kernel, so it must not hold up others' messages. */
    const bool is_private =
        p->program->keeps_order ||
        (job->kind == GW_JOB_COMPUTE && gw_kernel_is_opaque(&p->program->kernels.at[job->id - 1]));

    if (!is_private && !is_transfer && stage >= n.after.stage &&
        fits(&p->phases[n.after.phase], &n))
        return n.after.phase;
    /* A message that is only passed on waits for no launch. */
    if (n.after.phase == p->open && (!is_transfer || n.after.stage != GW_RECEIVING))
        close_phase(p, p->open);
    if (is_private)
        return add_closed_phase(p, true);
    if (job->kind == GW_JOB_SEND)
        return n.after.phase;
    if (job->kind == GW_JOB_RECEIVE)
        return p->open != STILL_OPEN ? p->open : (p->open = add_phase(p));
    if (p->phases[p->spare].order <= p->phases[n.after.phase].order ||
        !fits(&p->phases[p->spare], &n))
        p->spare = add_closed_phase(p, false);
    return p->spare;
}

static void enter(placer *p, const gw_job *job, moment now)
{
    const gw_program *program = p->program;
    phase *in = &p->phases[now.phase];

    for (size_t use = job->first; use < job->first + job->count; use++) {
        history *past = history_of(p, use);
        in->cells += !gw_job_is_transfer(job) && past->counted_in != now.phase + 1;
        past->counted_in = gw_job_is_transfer(job) ? past->counted_in : now.phase + 1;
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
    placer p = {program, aliases, histories, phases, .open = STILL_OPEN};

    if (histories == NULL || phases == NULL)
        return false;
    for (p.spare = add_closed_phase(&p, false); p.index < jobs; p.index++) {
        const gw_job *job = &program->jobs.at[p.index];
        const gw_stage_in_phase stage = stage_of(program, job);
        const moment now = {choose(&p, job, stage), stage};
        enter(&p, job, now);
        placed[p.index] = (gw_placed_job){*job, now.phase, stage, p.index};
    }
    for (size_t i = 0; i < jobs; i++)
        placed[i].phase = phases[placed[i].phase].order;
    qsort(placed, jobs, sizeof *placed, by_place);
    return true;
}
