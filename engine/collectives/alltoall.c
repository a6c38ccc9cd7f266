/*
 * gw_alltoall(). With equal parts it is a collective like the others.
 *
 * Listed counts are known only in pairs, and seldom come again. So the plan that the engine keeps
 * for such a call carries only notices of the counts, which on a few ranks ride on the negotiation.
 * The values then move by a plan that is made for this call alone, and whose opening tells all
 * ranks of any pair that disagrees.
 */
#include "collectives/invocation.h"

#include <gradweave/collectives.h>

/* What a rank tells each other before it sends. */
typedef struct notice {
    size_t count, is_on_gpu;
} notice;

static const char *unit_of(const gw_collective *c)
{
    return c->type == GW_BYTE ? "bytes" : "values";
}

static gw_status check_notices(const gw_collective *c, const gw_comm *comm, const notice *notices)
{
    for (int peer = 0; peer < comm->size; peer++)
        if (notices[peer].count != c->received[peer])
            return gw_fail(GW_ERR_MISMATCH, "rank %d sends %zu %s to rank %d, which expects %zu",
                           gw_comm_known_as(comm, peer), notices[peer].count, unit_of(c),
                           gw_comm_known_as(comm, comm->rank), c->received[peer]);
    return GW_OK;
}

static gw_status check_in_place(const gw_collective *c, int ranks)
{
    for (int peer = 0; c->in_place && peer < ranks; peer++)
        if (gw_collective_slice(c, ranks, peer) != c->received[peer])
            return gw_fail(GW_ERR_ARGUMENT,
                           "gw_alltoall: in place, a part must keep its size, but that of rank %d "
                           "goes from %zu %s to %zu; give out a buffer of its own",
                           peer, gw_collective_slice(c, ranks, peer), unit_of(c),
                           c->received[peer]);
    return GW_OK;
}

/* `notices` has room for those that the rank sends, and then for those that it gets. */
static gw_status run_listed(gw_invocation call, notice *notices)
{
    const gw_comm *comm = call.engine->comm;
    const size_t ranks = (size_t)comm->size;
    gw_reading reading;
    bool any_gpu = false;

    gw_status status = gw_invocation_read(&call, &reading);
    if (status == GW_OK)
        status = check_in_place(&call.c, comm->size);
    gw_device *const device = reading.device;
    for (int peer = 0; peer < comm->size; peer++)
        notices[peer] = (notice){gw_collective_slice(&call.c, comm->size, peer), device != NULL};

    const gw_invocation notifying = {call.engine,
                                     {GW_ALLTOALL, GW_BYTE, ranks * sizeof *notices},
                                     .in = notices,
                                     notices + ranks,
                                     call.text};
    reading.device = NULL;
    GW_TRY(gw_invocation_agree(&notifying, &reading, status));
    GW_TRY(gw_plan_run(reading.named->plan));

    reading.device = device;
    for (size_t peer = 0; peer < ranks; peer++)
        any_gpu |= notices[ranks + peer].is_on_gpu;
    status = check_notices(&call.c, comm, notices + ranks);
    return gw_invocation_run_once(&call, &reading, gw_signature_blame(reading.signature, status),
                                  any_gpu);
}

static bool has_values(const size_t *counts, size_t each, int ranks)
{
    while (counts != NULL && ranks > 0 && counts[ranks - 1] == 0)
        ranks--;
    return counts != NULL ? ranks > 0 : each > 0;
}

gw_status gw_alltoall(gw_engine *engine, const void *in, void *out, size_t count,
                      const size_t *send_counts, const size_t *receive_counts, gw_dtype type,
                      const char *options)
{
    GW_TRY(gw_engine_check(engine));

    gw_comm *comm = engine->comm;
    const size_t ranks = (size_t)comm->size;
    const gw_collective c = {GW_ALLTOALL,
                             type,
                             send_counts != NULL ? send_counts[comm->rank] : count,
                             send_counts,
                             .received = receive_counts,
                             .in_place = in == out && has_values(send_counts, count, comm->size) &&
                                         has_values(receive_counts, count, comm->size)};
    gw_invocation call = {engine, c, NULL, in, out, options};
    if (send_counts == NULL && receive_counts == NULL)
        return gw_invocation_run(call);

    notice *notices = gw_zeroed(2 * ranks, sizeof *notices);
    GW_AUTOFREE size_t *equal = gw_zeroed(ranks, sizeof *equal);
    for (size_t peer = 0; equal != NULL && peer < ranks; peer++)
        equal[peer] = count;
    call.c.received = receive_counts != NULL ? receive_counts : equal;

    gw_status status;
    if (notices != NULL && equal != NULL) {
        status = run_listed(call, notices);
    } else {
        const gw_signature signature = gw_signature_make("gw_alltoall", NULL);
        status = gw_negotiate(comm, gw_fail_memory("an alltoall's counts"), &signature,
                              comm->timeout, NULL);
    }
    gw_comm_dispose(comm, notices);
    return status;
}
