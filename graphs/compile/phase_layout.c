/*
 * The memory of phases.
 *
 * The twins of a phase's messages lie side by side in pinned memory, and so do their cells on the
 * GPU, in a box, so that one copy moves them all. A temporary that lives within the phase is made
 * in its box, and the launch copies any other cell to or from there. One stream runs a plan's
 * phases, so they all use the same memory for their boxes and temporaries.
 */
#include "graphs/compile/phases.h"

#include <stdlib.h>

typedef struct layout {
    gw_program *program;
    uint32_t *homes; /* by cell: the one phase that uses it, plus 1; 0 for none yet; or MANY */
    size_t shared;   /* bytes that the present phase has taken */
} layout;

#define MANY UINT32_MAX

static bool is_member(const gw_placed_job *placed)
{
    return placed->stage != GW_RECEIVING && placed->stage != GW_SENDING;
}

static size_t take(size_t *arena, size_t bytes)
{
    const size_t offset = *arena;

    *arena += gw_round_up(bytes, GW_CELL_ALIGNMENT);
    return offset;
}

/* Returns whether the cell is a temporary of one phase that had no place before. */
static bool place_if_local(layout *l, uint32_t id)
{
    gw_cell *cell = &l->program->cells.at[id];

    if (cell->storage != GW_SCRATCH || cell->buffer != GW_TEMPORARIES || l->homes[id] == MANY)
        return false;
    cell->storage = GW_SHARED;
    cell->offset = take(&l->shared, cell->bytes);
    return true;
}

/* The operands of a copy across the bus. */
static gw_use *use_in(const gw_program *p, const gw_placed_job *copy, bool pinned)
{
    return &p->uses.at[copy->job.first + (pinned == (copy->stage == GW_UPLOADING))];
}

static int by_twin(const void *a, const void *b, void *program)
{
    const gw_program *p = program;
    const size_t left = p->cells.at[use_in(p, a, true)->cell].offset;
    const size_t right = p->cells.at[use_in(p, b, true)->cell].offset;

    return (left > right) - (left < right);
}

/* Puts the copies in the order of their twins, and adds the members that fill or empty the box. */
static bool make_box(layout *l, gw_placed_job *copies, size_t count)
{
    gw_program *p = l->program;

    for (size_t i = 0; i < count; i++) {
        gw_cell *twin = &p->cells.at[use_in(p, &copies[i], true)->cell];
        if (twin->offset == GW_NO_OFFSET)
            twin->offset = take(&p->pinned_bytes, twin->bytes);
    }
    qsort_r(copies, count, sizeof *copies, by_twin, p);
    for (gw_placed_job *copy = copies; count > 1 && copy < copies + count; copy++) {
        const gw_use use = *use_in(p, copy, false);
        const bool uploads = copy->stage == GW_UPLOADING;
        const uint32_t boxed = (uint32_t)p->cells.count;
        gw_cell cell = p->cells.at[use.cell];
        gw_job inner = copy->job;

        if (place_if_local(l, use.cell))
            continue;
        cell.storage = GW_SHARED;
        cell.offset = take(&l->shared, cell.bytes);
        use_in(p, copy, false)->cell = boxed;
        if (!gw_array_push(&p->cells, cell) ||
            !gw_program_add_copy(p, &inner, use, uploads ? use.cell : boxed,
                                 uploads ? boxed : use.cell) ||
            !gw_array_push(&p->members, inner))
            return false;
    }
    return true;
}

static size_t count_stage(const gw_placed_job *from, const gw_placed_job *end,
                          gw_stage_in_phase stage)
{
    size_t count = 0;

    while (from + count < end && from[count].stage == stage)
        count++;
    return count;
}

static void put_members(gw_program *p, size_t place, const gw_placed_job *from, size_t count)
{
    for (size_t i = 0; i < count; i++)
        p->members.at[place + i] = from[i].job;
}

/* Leaves room for so many members, and gives their place. */
static bool skip_members(gw_program *p, size_t count, size_t *place)
{
    *place = p->members.count;
    if (!gw_array_reserve(&p->members, count))
        return false;
    p->members.count += count;
    return true;
}

static int64_t priority_of(const gw_program *p, const gw_job *member)
{
    if (member->kind == GW_JOB_COMPUTE)
        return p->kernels.at[member->id - 1].priority;
    const gw_use *uses = &p->uses.at[member->first];
    const bool is_for_a_send = p->cells.at[uses[0].cell].storage == GW_PINNED ||
                               p->cells.at[uses[1].cell].storage == GW_CALLER;
    return is_for_a_send ? GW_PRIORITY_FORWARD : GW_PRIORITY_NORMAL;
}

/* The job of a phase uses all its members' cells that outlive it, and is as urgent as any. */
static bool add_job(layout *l, size_t first_member)
{
    gw_program *p = l->program;
    gw_job phase = {GW_JOB_PHASE, p->members.at[first_member].node,
                    .first_member = (uint32_t)first_member,
                    .members = (uint32_t)(p->members.count - first_member), .first = p->uses.count};

    for (const gw_job *job = &p->members.at[first_member]; job < p->members.at + p->members.count;
         job++) {
        phase.argument = GW_MAX(phase.argument, priority_of(p, job));
        for (size_t i = job->first; i < job->first + job->count; i++) {
            const gw_use use = p->uses.at[i];
            place_if_local(l, use.cell);
            if (p->cells.at[use.cell].storage != GW_SHARED && !gw_array_push(&p->uses, use))
                return false;
        }
    }
    phase.count = (uint32_t)(p->uses.count - phase.first);
    p->shared_bytes = GW_MAX(p->shared_bytes, l->shared);
    return gw_array_push(&p->jobs, phase);
}

static bool add_phase(layout *l, gw_placed_job *uploads, gw_placed_job *end)
{
    gw_program *p = l->program;
    gw_placed_job *kernels = uploads + count_stage(uploads, end, GW_UPLOADING);
    gw_placed_job *downloads = kernels + count_stage(kernels, end, GW_COMPUTING);
    const size_t counts[] = {(size_t)(kernels - uploads), (size_t)(downloads - kernels),
                             (size_t)(end - downloads)};
    size_t places[3];

    l->shared = 0;
    if (!skip_members(p, counts[0], &places[0]) || !make_box(l, uploads, counts[0]) ||
        !skip_members(p, counts[1], &places[1]) || !make_box(l, downloads, counts[2]) ||
        !skip_members(p, counts[2], &places[2]))
        return false;
    put_members(p, places[0], uploads, counts[0]);
    put_members(p, places[1], kernels, counts[1]);
    put_members(p, places[2], downloads, counts[2]);
    return add_job(l, places[0]);
}

static void find_homes(const layout *l, const gw_placed_job *placed, size_t count)
{
    const gw_program *p = l->program;

    for (const gw_placed_job *at = placed; at < placed + count; at++) {
        for (size_t i = at->job.first; i < at->job.first + at->job.count; i++) {
            uint32_t *home = &l->homes[p->uses.at[i].cell];
            *home = is_member(at) && (*home == 0 || *home == at->phase + 1) ? at->phase + 1 : MANY;
        }
    }
}

bool gw_lay_out_phases(gw_program *program, gw_placed_job *placed)
{
    gw_placed_job *end = placed + program->jobs.count;
    GW_AUTOFREE uint32_t *homes = gw_zeroed(program->cells.count, sizeof *homes);
    layout l = {program, homes};
    bool ok = homes != NULL;

    if (ok)
        find_homes(&l, placed, program->jobs.count);
    program->jobs.count = 0;
    for (gw_placed_job *at = placed, *next; ok && at < end; at = next) {
        for (next = at + 1;
             is_member(at) && next < end && is_member(next) && next->phase == at->phase;)
            next++;
        ok = is_member(at) ? add_phase(&l, at, next) : gw_array_push(&program->jobs, at->job);
    }
    gw_program_place_temporaries(program);
    return ok;
}
