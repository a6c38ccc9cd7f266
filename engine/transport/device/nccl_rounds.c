#include "transport/device/nccl_rounds.h"

#include <stdlib.h>

/* For ncclCommAbort(), which waits for the whole GPU: after a failure, and at a clean end. */
static const double SHORT_WAIT_SECONDS = 1;
static const double LONG_WAIT_SECONDS = 30;

uint64_t gw_nccl_propose(gw_nccl_rounds *rounds, gw_nccl_transfer *transfer,
                         const gw_message *message, uint64_t earliest)
{
    *transfer = (gw_nccl_transfer){GW_NCCL_PROPOSED, GW_MAX(earliest, rounds->closed + 1), message,
                                   rounds->transfers};
    rounds->transfers = transfer;
    return transfer->round;
}

/* UINT64_MAX if no transfer is in that state. */
static uint64_t first_round(const gw_nccl_rounds *rounds, unsigned state)
{
    uint64_t first = UINT64_MAX;

    for (const gw_nccl_transfer *t = rounds->transfers; t != NULL; t = t->next)
        if (t->state == state)
            first = GW_MIN(first, t->round);
    return first;
}

static int compare_tags(const void *a, const void *b)
{
    return ((const gw_nccl_operation *)a)->tag - ((const gw_nccl_operation *)b)->tag;
}

static gw_status launch(gw_nccl_rounds *rounds, uint64_t round)
{
    gw_nccl_worker *worker = rounds->worker;

    worker->group.count = 0;
    for (gw_nccl_transfer *t = rounds->transfers; t != NULL; t = t->next) {
        const gw_message *m = t->message;
        if (t->round != round)
            continue;
        if (!gw_array_push(&worker->group, (gw_nccl_operation){m->is_send, rounds->rank_of[m->peer],
                                                               m->tag, m->data, m->bytes}))
            return gw_fail_memory("the list of transfers");
        t->state = GW_NCCL_LAUNCHED;
    }
    /* Within a group, NCCL matches a pair's transfers in their order. */
    qsort(worker->group.at, worker->group.count, sizeof *worker->group.at, compare_tags);
    gw_nccl_worker_run(worker);
    rounds->is_running = true;
    return GW_OK;
}

static void end_launched(gw_nccl_rounds *rounds)
{
    for (gw_nccl_transfer **link = &rounds->transfers, *t; (t = *link) != NULL;) {
        if (t->state == GW_NCCL_LAUNCHED) {
            t->state = GW_NCCL_UNUSED;
            *link = t->next;
        } else {
            link = &t->next;
        }
    }
    rounds->is_running = false;
}

/* While a round runs, the next stays open, so that it gathers all that comes meanwhile. */
gw_status gw_nccl_advance(gw_nccl_rounds *rounds)
{
    if (rounds->transfers == NULL || rounds->worker->is_busy)
        return GW_OK;
    GW_TRY(gw_error_raise(&rounds->worker->failure));
    end_launched(rounds);

    const uint64_t round = first_round(rounds, GW_NCCL_SETTLED);
    if (round == UINT64_MAX)
        return GW_OK;
    rounds->closed = GW_MAX(rounds->closed, round);
    return round < first_round(rounds, GW_NCCL_PROPOSED) ? launch(rounds, round) : GW_OK;
}

bool gw_nccl_cancel(gw_nccl_rounds *rounds)
{
    const bool had_transfers = rounds->transfers != NULL;

    rounds->transfers = NULL;
    return !had_transfers || gw_nccl_worker_stop(rounds->worker, SHORT_WAIT_SECONDS) ||
           !rounds->is_running;
}

void gw_nccl_close(gw_nccl_rounds *rounds, bool is_patient)
{
    if (rounds != NULL)
        gw_nccl_worker_close(rounds->worker, is_patient ? LONG_WAIT_SECONDS : SHORT_WAIT_SECONDS);
    free(rounds);
}
