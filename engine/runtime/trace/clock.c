/*
 * The common clock, which is rank 0's. It is handed down a binomial tree, whose subtrees are runs
 * of ranks and so mostly share a host. A child asks its parent for the time; the answer was true at
 * some moment between question and reply, which bounds their offset from both sides.
 */
#include "base/clock.h"
#include "runtime/trace/internal.h"

#include <math.h>

enum {
    QUESTIONS = 12
};

static void end_message(gw_transfer *transfer)
{
    gw_flag_set(transfer->context);
}

gw_status gw_trace_exchange(gw_comm *comm, const gw_trace *trace, gw_message *message)
{
    atomic_bool ended = false;
    gw_transfer transfer = {*message, comm, end_message, &ended};

    transfer.message.tag = trace->tag;
    gw_transfer_submit(&transfer);
    const gw_status status = gw_flag_wait(comm, &ended, "an exchange for the trace");
    *message = transfer.message;
    return status;
}

static gw_status ask(gw_comm *comm, gw_trace *trace, int parent, gw_clock_offset *clock)
{
    gw_clock_offset *received = &trace->received;
    double least = -INFINITY;
    double most = INFINITY;

    for (int i = 0; i < QUESTIONS; i++) {
        const double asked = gw_now();
        GW_TRY(gw_trace_exchange(comm, trace, &(gw_message){true, parent}));
        GW_TRY(gw_trace_exchange(comm, trace,
                                 &(gw_message){false, parent, .data = received, sizeof *received}));
        least = fmax(least, received->when - gw_now());
        most = fmin(most, received->when - asked);
    }

    /* Hosts count from their own boots, so clocks that might be equal are one and the same. */
    *clock = (gw_clock_offset){gw_now(), received->offset, received->error};
    if (least > 0 || most < 0) {
        clock->offset += (least + most) / 2;
        clock->error += fabs(most - least) / 2;
    }
    return GW_OK;
}

gw_status gw_trace_measure_clock(gw_comm *comm, gw_trace *trace, gw_clock_offset *clock)
{
    const int rank = comm->rank;
    const int subtree = rank > 0 ? rank & -rank : 1 << 30;

    if (rank > 0)
        GW_TRY(ask(comm, trace, rank - subtree, clock));
    for (int child = rank + subtree / 2; child > rank; child = rank + (child - rank) / 2) {
        for (int i = 0; child < comm->size && i < QUESTIONS; i++) {
            GW_TRY(gw_trace_exchange(comm, trace, &(gw_message){false, child}));
            clock->when = gw_now();
            GW_TRY(gw_trace_exchange(comm, trace,
                                     &(gw_message){true, child, .data = clock, sizeof *clock}));
        }
    }
    return GW_OK;
}

int64_t gw_trace_time(const gw_trace *trace, double time)
{
    const gw_clock_offset *first = &trace->first;
    const gw_clock_offset *last = &trace->last;
    const double drift = last->offset - first->offset;
    double offset = first->offset;

    if (fabs(drift) > first->error + last->error)
        offset += drift * (time - first->when) / (last->when - first->when);
    return llround(1e9 * fmax(time + offset, 0));
}
