/*
 * The common clock, which is rank 0's. It is handed down a binomial tree, whose subtrees are runs
 * of ranks and so mostly share a host. A child asks its parent for the time; the answer was true at
 * some moment between question and reply, which bounds their offset from both sides.
 */
#include "base/clock.h"
#include "runtime/trace/parts.h"

#include <math.h>

enum {
    QUESTIONS = 12
};

static void end_message(gw_transfer *transfer)
{
    gw_flag_set(transfer->context);
}

gw_status gw_trace_pass(gw_comm *comm, const gw_trace *trace, gw_message *message)
{
    atomic_bool ended = false;
    gw_transfer transfer = {*message, comm, end_message, &ended};

    transfer.message.tag = trace->tag;
    gw_transfer_submit(&transfer);
    const gw_status status = gw_flag_wait(comm, &ended, "an exchange for the trace");
    *message = transfer.message;
    return status;
}

static gw_status ask(gw_comm *comm, gw_trace *trace, int parent, gw_clock_fix *fix)
{
    gw_clock_fix *heard = &trace->heard;
    double least = -INFINITY;
    double most = INFINITY;
    gw_status status = GW_OK;

    for (int i = 0; status == GW_OK && i < QUESTIONS; i++) {
        const double asked = gw_now();
        status = gw_trace_pass(comm, trace, &(gw_message){true, parent});
        if (status == GW_OK)
            status = gw_trace_pass(comm, trace,
                                   &(gw_message){false, parent, .data = heard, sizeof *heard});
        least = fmax(least, heard->when - gw_now());
        most = fmin(most, heard->when - asked);
    }
    if (status != GW_OK)
        return status;

    /* Hosts count from their own boots, so clocks that might be equal are one and the same. */
    *fix = (gw_clock_fix){gw_now(), heard->offset, heard->error};
    if (least > 0 || most < 0) {
        fix->offset += (least + most) / 2;
        fix->error += fabs(most - least) / 2;
    }
    return GW_OK;
}

static gw_status answer(gw_comm *comm, const gw_trace *trace, int child, gw_clock_fix *fix)
{
    gw_status status = GW_OK;

    for (int i = 0; status == GW_OK && i < QUESTIONS; i++) {
        status = gw_trace_pass(comm, trace, &(gw_message){false, child});
        fix->when = gw_now();
        if (status == GW_OK)
            status =
                gw_trace_pass(comm, trace, &(gw_message){true, child, .data = fix, sizeof *fix});
    }
    return status;
}

gw_status gw_trace_fix_clock(gw_comm *comm, gw_trace *trace, gw_clock_fix *fix)
{
    const int rank = comm->rank;
    const int subtree = rank > 0 ? rank & -rank : 1 << 30;
    gw_status status = rank > 0 ? ask(comm, trace, rank - subtree, fix) : GW_OK;

    for (int distance = subtree / 2; status == GW_OK && distance > 0; distance /= 2)
        if (distance < comm->size - rank)
            status = answer(comm, trace, rank + distance, fix);
    return status;
}

int64_t gw_trace_time(const gw_trace *trace, double time)
{
    const gw_clock_fix *first = &trace->first;
    const gw_clock_fix *last = &trace->last;
    const double drift = last->offset - first->offset;
    double offset = first->offset;

    if (fabs(drift) > first->error + last->error)
        offset += drift * (time - first->when) / (last->when - first->when);
    return llround(1e9 * fmax(time + offset, 0));
}
