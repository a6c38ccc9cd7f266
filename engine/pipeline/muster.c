#include "pipeline/muster.h"

#include "base/clock.h"
#include "runtime/bell.h"

#include <stdlib.h>

enum {
    ROUNDS_IN_A_TIMEOUT = 4
};

static bool failed_sooner(const gw_incident *a, const gw_incident *b)
{
    if (a->result == 0 || b->result == 0)
        return a->result != 0;
    return a->turn.start != b->turn.start ? a->turn.start < b->turn.start : a->rank < b->rank;
}

static bool has_run_longer(const gw_incident *a, const gw_incident *b)
{
    return a->seconds != b->seconds ? a->seconds > b->seconds : a->rank < b->rank;
}

static void merge_reports(void *into, const void *from)
{
    gw_report *a = into;
    const gw_report *b = from;

    a->busy |= b->busy;
    a->nonfinite |= b->nonfinite;
    a->stillness = GW_MIN(a->stillness, b->stillness);
    if (failed_sooner(&b->failure, &a->failure))
        a->failure = b->failure;
    if (has_run_longer(&b->longest, &a->longest))
        a->longest = b->longest;
    if (b->miscoding.result != 0 &&
        (a->miscoding.result == 0 || b->miscoding.stage < a->miscoding.stage))
        a->miscoding = b->miscoding;
}

static void end_round(void *context)
{
    ((gw_muster *)context)->ended = true;
    gw_bell_ring(&gw_callers_bell);
}

gw_status gw_muster_create(gw_comm *comm, double timeout, gw_muster **muster)
{
    gw_muster *made = calloc(1, sizeof *made);
    if (made == NULL)
        return gw_fail_memory("a pipeline");

    made->interval = timeout / ROUNDS_IN_A_TIMEOUT;
    made->last_round = gw_now();
    made->gossip = (gw_gossip){.comm = comm,
                               .bytes = sizeof(gw_report),
                               .values = made->reports,
                               .merge = merge_reports,
                               .done = end_round,
                               .context = made};
    const gw_status status = gw_comm_take_tags(comm, 1, &made->gossip.tag);
    if (status == GW_OK)
        *muster = made;
    else
        free(made);
    return status;
}

void gw_muster_destroy(gw_muster *muster)
{
    if (muster == NULL)
        return;
    gw_comm_return_tags(muster->gossip.comm, muster->gossip.tag);
    gw_comm_dispose(muster->gossip.comm, muster);
}

void gw_muster_offer(gw_muster *muster, const gw_report *own)
{
    if (muster->joined || (own->busy && gw_now() - muster->last_round < muster->interval))
        return;
    muster->joined = true;
    muster->reports[0] = *own;
    gw_gossip_start(&muster->gossip);
}

bool gw_muster_take(gw_muster *muster, gw_report *all)
{
    if (!atomic_exchange(&muster->ended, false))
        return false;
    muster->joined = false;
    muster->last_round = gw_now();
    *all = muster->reports[0];
    return true;
}
