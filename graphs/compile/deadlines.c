/* How long each message could be left unread, so that no peer waits for one without need. */
#include "base/map.h"
#include "graphs/compile/phases.h"

#include <stdlib.h>

/* The first transfer that would be held up by delaying a kernel, or what a transfer has brought. */
typedef struct urgency {
    uint32_t for_kernel, for_transfer;
} urgency;

/* What will be done with a cell. */
typedef struct future {
    urgency written, used;
} future;

static const urgency AT_LEISURE = {GW_NO_DEADLINE, GW_NO_DEADLINE};

static urgency sooner(urgency a, urgency b)
{
    return (urgency){GW_MIN(a.for_kernel, b.for_kernel), GW_MIN(a.for_transfer, b.for_transfer)};
}

/* A message that is only passed on needs no kernel, and so sets no deadline. */
static uint32_t step_back(const gw_program *p, gw_aliases aliases, future *futures, uint32_t index)
{
    const gw_job *job = &p->jobs.at[index];
    const gw_use *uses = &p->uses.at[job->first];
    urgency its = AT_LEISURE;

    for (const gw_use *use = uses; use < uses + job->count; use++) {
        const future *next = &futures[gw_alias_of(aliases, use->cell)];
        its = sooner(its, use->access & GW_WRITE ? next->used : next->written);
    }
    its = gw_job_is_transfer(job) ? (urgency){index, its.for_transfer}
                                  : (urgency){its.for_kernel, its.for_kernel};
    for (const gw_use *use = uses; use < uses + job->count; use++) {
        future *next = &futures[gw_alias_of(aliases, use->cell)];
        next->used = sooner(next->used, its);
        if (use->access & GW_WRITE)
            next->written = its;
    }
    return its.for_transfer;
}

/* The messages of a wave come at about the same time, so waiting for all of them costs little. */
static bool share_in_waves(const gw_program *p, uint32_t *deadlines)
{
    GW_AUTOFREE uint32_t *leaders = gw_zeroed(p->jobs.count, sizeof *leaders);
    gw_map latest = {0}; /* by wave, its leader plus 1 */
    bool ok = leaders != NULL;

    for (uint32_t i = 0; ok && i < p->jobs.count; i++) {
        const gw_job *job = &p->jobs.at[i];
        leaders[i] = i;
        if (job->kind != GW_JOB_RECEIVE || job->argument == 0)
            continue;
        uint32_t *leader = gw_map_at(&latest, (uint64_t)job->argument);
        if ((ok = leader != NULL)) {
            if (*leader == 0 || deadlines[*leader - 1] <= i)
                *leader = i + 1;
            leaders[i] = *leader - 1;
            deadlines[leaders[i]] = GW_MIN(deadlines[leaders[i]], deadlines[i]);
        }
    }
    for (size_t i = 0; ok && i < p->jobs.count; i++)
        deadlines[i] = deadlines[leaders[i]];
    free(latest.entries);
    return ok;
}

bool gw_find_deadlines(const gw_program *program, gw_aliases aliases, uint32_t *deadlines)
{
    GW_AUTOFREE future *futures = gw_zeroed(program->cells.count, sizeof *futures);

    if (futures == NULL)
        return false;
    for (size_t cell = 0; cell < program->cells.count; cell++)
        futures[cell] = (future){AT_LEISURE, AT_LEISURE};
    for (uint32_t index = (uint32_t)program->jobs.count; index-- > 0;)
        deadlines[index] = step_back(program, aliases, futures, index);
    return share_in_waves(program, deadlines);
}
