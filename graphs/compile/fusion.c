#include "graphs/compile/fusion.h"

#include "base/dtype.h"
#include "graphs/compile/phases.h"

#include <stdlib.h>
#include <string.h>

/* Enough for each temporary of a bucket to have a cell of its own. */
static const size_t SPREAD_BYTES = (size_t)96 << 20;

/* Enough for all that a round sends. */
static const size_t OUTBOX_BYTES = (size_t)64 << 20;

/* Temporaries */

/* The cells that take turns in place of one that temporaries shared. They form a ring. */
typedef struct turns {
    uint32_t current;
    bool begun;
    const gw_job *reader; /* the latest */
} turns;

typedef struct spreader {
    gw_program *program;
    uint32_t *next; /* by cell, in its ring */
    size_t room;
} spreader;

static bool take_turn(spreader *s, turns *t, size_t bytes)
{
    gw_program *p = s->program;

    if (t->begun && bytes <= s->room) {
        const gw_cell another = {GW_SCRATCH, GW_TEMPORARIES};
        s->room -= bytes;
        s->next[p->cells.count] = s->next[t->current];
        s->next[t->current] = (uint32_t)p->cells.count;
        if (!gw_array_push(&p->cells, another))
            return false;
    }
    t->current = s->next[t->current];
    t->begun = true;
    return true;
}

/* A shared cell suits a cache, but it chains jobs that could have been in one phase. */
static bool spread_temporaries(gw_program *p)
{
    const size_t shared = p->cells.count;
    GW_AUTOFREE turns *rings = gw_zeroed(shared, sizeof *rings);
    GW_AUTOFREE uint32_t *next = gw_zeroed(shared + p->uses.count, sizeof *next);
    spreader s = {p, next, p->keeps_order ? 0 : SPREAD_BYTES};

    if (rings == NULL || next == NULL)
        return false;
    for (uint32_t cell = 0; cell < shared; cell++) {
        rings[cell].current = next[cell] = cell;
        if (p->cells.at[cell].buffer == GW_TEMPORARIES)
            p->cells.at[cell].bytes = 0;
    }
    for (const gw_job *job = p->jobs.at; job < p->jobs.at + p->jobs.count; job++) {
        gw_use *uses = &p->uses.at[job->first];
        for (gw_use *use = uses; use < uses + job->count; use++)
            if (use->access & GW_READ)
                rings[use->cell].reader = job;
        for (gw_use *use = uses; use < uses + job->count; use++) {
            const size_t bytes = use->count * gw_dtype_size(use->type) + use->variable;
            turns *t = &rings[use->cell];
            if (p->cells.at[use->cell].buffer != GW_TEMPORARIES)
                continue;
            if (t->reader != job && !take_turn(&s, t, bytes))
                return false;
            t->reader = job;
            use->cell = t->current;
            p->cells.at[use->cell].bytes = GW_MAX(p->cells.at[use->cell].bytes, bytes);
        }
    }
    return true;
}

/* Transfers through the host */

/* A cell's copy in pinned memory. Cells that may coincide have one between them. */
typedef struct twin {
    uint32_t cell_plus_one;  /* 0 until it is needed */
    uint32_t holds_plus_one; /* the cell whose present value it has; 0 for none */
} twin;

/* Adds a transfer of the twin, and the copy that it needs. */
static bool stage(gw_program *p, gw_job job, twin *its)
{
    const gw_use on_gpu = p->uses.at[job.first];
    const gw_cell like = p->cells.at[on_gpu.cell];

    if (its->cell_plus_one == 0) {
        if (!gw_array_push(&p->cells,
                           ((gw_cell){GW_PINNED, like.buffer, GW_NO_OFFSET, like.bytes})))
            return false;
        its->cell_plus_one = (uint32_t)p->cells.count;
    }
    const uint32_t pinned = p->uses.at[job.first].cell = its->cell_plus_one - 1;
    const bool is_fresh = its->holds_plus_one == on_gpu.cell + 1;
    gw_job copy = {GW_JOB_COPY, job.node};

    its->holds_plus_one = on_gpu.cell + 1;
    if (job.kind == GW_JOB_RECEIVE)
        return gw_array_push(&p->jobs, job) &&
               gw_program_add_copy(p, &copy, on_gpu, on_gpu.cell, pinned) &&
               gw_array_push(&p->jobs, copy);
    return (is_fresh || (gw_program_add_copy(p, &copy, on_gpu, pinned, on_gpu.cell) &&
                         gw_array_push(&p->jobs, copy))) &&
           gw_array_push(&p->jobs, job);
}

/* Transfers that the peer reads */

/* Scratch cells that take turns to hold what the caller's buffers send. */
typedef struct outbox {
    GW_ARRAY(twin) copies;
    size_t next, room;
} outbox;

static twin *take_copy(gw_program *p, outbox *box, size_t bytes)
{
    if (box->copies.count > 0 && bytes > box->room)
        return &box->copies.at[box->next++ % box->copies.count];
    box->room -= GW_MIN(bytes, box->room);
    return gw_array_push(&p->cells, ((gw_cell){GW_SCRATCH, GW_TEMPORARIES})) &&
                   gw_array_push(&box->copies, (twin){(uint32_t)p->cells.count})
               ? &box->copies.at[box->copies.count - 1]
               : NULL;
}

/* Adds a send of a copy, which all peers share. `*place` is the cell's in the box plus 1, or 0. */
static bool send_copy(gw_program *p, gw_job job, outbox *box, uint32_t *place)
{
    const gw_use source = p->uses.at[job.first];
    const size_t bytes = p->cells.at[source.cell].bytes;

    if (box->copies.count == 0 || *place == 0 ||
        box->copies.at[*place - 1].holds_plus_one != source.cell + 1) {
        twin *its = take_copy(p, box, bytes);
        gw_job copy = {GW_JOB_COPY, job.node};
        if (its == NULL ||
            !gw_program_add_copy(p, &copy, source, its->cell_plus_one - 1, source.cell) ||
            !gw_array_push(&p->jobs, copy))
            return false;
        gw_cell *cell = &p->cells.at[its->cell_plus_one - 1];
        cell->bytes = GW_MAX(cell->bytes, bytes);
        its->holds_plus_one = source.cell + 1;
        *place = (uint32_t)(its - box->copies.at) + 1;
    }
    p->uses.at[job.first].cell = box->copies.at[*place - 1].cell_plus_one - 1;
    return gw_array_push(&p->jobs, job);
}

static bool route_transfers(gw_program *p, gw_aliases aliases, const gw_reach *reaches)
{
    GW_AUTOFREE twin *twins = gw_zeroed(p->cells.count, sizeof *twins);
    GW_AUTOFREE uint32_t *places = gw_zeroed(p->cells.count, sizeof *places);
    GW_AUTOFREE gw_job *jobs = p->jobs.at;
    const size_t count = p->jobs.count;
    outbox box = {.room = OUTBOX_BYTES};
    bool ok = twins != NULL && places != NULL;

    memset(&p->jobs, 0, sizeof p->jobs);
    for (const gw_job *job = jobs; ok && job < jobs + count; job++) {
        const gw_reach reach = gw_job_is_transfer(job) ? reaches[job->peer] : GW_REACHES_ALL;
        uint32_t alias = 0;
        for (size_t i = job->first; i < job->first + job->count; i++) {
            alias = gw_alias_of(aliases, p->uses.at[i].cell);
            if (p->uses.at[i].access & GW_WRITE)
                twins[alias].holds_plus_one = places[alias] = 0;
        }
        if (reach == GW_REACHES_NONE)
            ok = stage(p, *job, &twins[alias]);
        else if (reach == GW_REACHES_PLANS && job->kind == GW_JOB_SEND &&
                 p->cells.at[alias].storage == GW_CALLER)
            ok = send_copy(p, *job, &box, &places[alias]);
        else
            ok = gw_array_push(&p->jobs, *job);
    }
    free(box.copies.at);
    return ok;
}

/* The whole */

/* Gives an array items of its own, in place of those that it shares. */
#define UNSHARE(array) \
    unshare(&(array)->at, &(array)->capacity, (array)->count, sizeof *(array)->at)

static bool unshare(void *items_pointer, size_t *capacity, size_t count, size_t item_size)
{
    void *shared;
    void *own = gw_zeroed(count, item_size);

    memcpy(&shared, items_pointer, sizeof shared);
    memcpy(items_pointer, &own, sizeof own);
    if (own != NULL && count > 0)
        memcpy(own, shared, count * item_size);
    *capacity = count;
    return own != NULL;
}

gw_status gw_program_fuse(const gw_program *program, gw_aliases aliases, const gw_reach *reaches,
                          gw_program *fused)
{
    *fused = *program;
    const int owned = UNSHARE(&fused->cells) + UNSHARE(&fused->jobs) + UNSHARE(&fused->uses);

    if (owned == 3 && spread_temporaries(fused) && route_transfers(fused, aliases, reaches)) {
        GW_AUTOFREE gw_placed_job *placed = gw_zeroed(fused->jobs.count, sizeof *placed);
        if (placed != NULL && gw_place_in_phases(fused, aliases, placed) &&
            gw_lay_out_phases(fused, placed))
            return GW_OK;
    }
    return gw_fail_memory("a plan's phases");
}

void gw_fused_free(gw_program *fused)
{
    free(fused->cells.at);
    free(fused->jobs.at);
    free(fused->members.at);
    free(fused->uses.at);
    *fused = (gw_program){0};
}
