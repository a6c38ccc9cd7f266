#include "comm/control.h"

#include "base/clock.h"

#include <stdlib.h>

/* Agreeing. In each round a rank hears from the ranks 1 to 7 strides before it. */

static void merge_bits(const gw_agreement *agreement, const void *from)
{
    for (size_t i = 0; i < agreement->bytes; i++)
        ((unsigned char *)agreement->values)[i] |= ((const unsigned char *)from)[i];
}

const gw_value_type gw_gathered = {0};
const gw_value_type gw_bitwise_or = {merge_bits};

static void start_round(gw_agreement *a);

static void *value_at(const gw_agreement *a, int64_t place)
{
    return (char *)a->values + (size_t)place * a->bytes;
}

static int peers_in_round(const gw_agreement *a)
{
    return a->comm->failed ? 0 : (int)GW_MIN((a->comm->size - 1) / a->stride, GW_ROUND_PEERS);
}

static void end_transfer(gw_transfer *transfer)
{
    gw_agreement *a = transfer->context;

    if (--a->outstanding > 0)
        return;
    for (int nth = 1; a->type->merge != NULL && nth <= peers_in_round(a); nth++)
        a->type->merge(a, value_at(a, nth));
    a->stride *= GW_ROUND_VALUES;
    start_round(a);
}

static void start_round(gw_agreement *a)
{
    const int size = a->comm->size;
    const int peers = peers_in_round(a);
    const bool gathers = a->type->merge == NULL;
    gw_transfer *const transfers = a->transfers;
    int count = 0;

    for (int i = 0; i < 2 * peers; i++) {
        const bool is_send = i < peers;
        const int nth = i % peers + 1;
        const int64_t distance = nth * a->stride;
        const int64_t values = gathers ? GW_MIN(a->stride, size - distance) : 1;
        gw_message m = {
            is_send, (int)((a->comm->rank + (is_send ? distance : size - distance)) % size), a->tag,
            is_send ? a->values : value_at(a, gathers ? distance : nth), (size_t)values * a->bytes};
        if (a->type->prepare == NULL || a->type->prepare(a, &m, nth))
            transfers[count++] = (gw_transfer){m, a->comm, end_transfer, a};
    }
    a->outstanding = count;
    if (count == 0)
        a->done(a->context);
    for (int i = 0; i < count; i++)
        gw_transfer_submit(&transfers[i]);
}

void gw_agreement_set(gw_agreement *agreement, gw_comm *comm, int tag, const gw_value_type *type,
                      void *values, size_t bytes, void (*done)(void *context), void *context)
{
    *agreement = (gw_agreement){comm, tag, type, values, bytes, done, context};
}

void gw_agreement_start(gw_agreement *agreement)
{
    agreement->stride = 1;
    start_round(agreement);
}

/* Failing. A failed comm starts no transfers, so its messages go straight to the transport. */

/* Returns whether this is the comm's first failure. */
static bool mark_failed(gw_comm *comm, gw_status status, bool abort_pending)
{
    pthread_mutex_lock(&comm->failure_lock);
    const bool first = !comm->failed;
    if (first) {
        gw_error_keep(&comm->failure, status);
        comm->abort_pending = abort_pending;
        comm->failed = true;
    }
    pthread_mutex_unlock(&comm->failure_lock);
    return first;
}

static void unwind(gw_comm *comm, bool tell_peers)
{
    if (tell_peers && gw_comm_check_thread(comm) == GW_OK)
        comm->transport->ops->notify(comm->transport, GW_ANY_PEER, GW_TAG_ABORT, &comm->failure,
                                     sizeof comm->failure);
    gw_transfers_cancel(comm);
    gw_wakeup_signal(&gw_callers_wakeup);
}

void gw_comm_fail(gw_comm *comm, gw_status status)
{
    if (mark_failed(comm, status, false))
        unwind(comm, false);
}

void gw_comm_abort(gw_comm *comm, gw_status status)
{
    if (mark_failed(comm, status, false))
        unwind(comm, true);
    else
        gw_comm_flush_abort(comm);
}

void gw_comm_abort_async(gw_comm *comm, gw_status status)
{
    if (comm->transport->concurrent)
        gw_comm_abort(comm, status);
    else if (mark_failed(comm, status, true))
        gw_wakeup_signal(&gw_callers_wakeup);
}

void gw_comm_flush_abort(gw_comm *comm)
{
    if (comm->failed && atomic_exchange(&comm->abort_pending, false))
        unwind(comm, true);
}

void gw_comm_receive_abort(gw_comm *comm)
{
    gw_error cause;
    gw_message m = {false, GW_ANY_PEER, GW_TAG_ABORT, &cause, sizeof cause};

    if (comm->failed)
        return;
    if (comm->transport->ops->try_receive(comm->transport, &m))
        gw_comm_fail(comm, gw_fail(cause.status, "rank %d gave up: %s",
                                   gw_comm_known_as(comm, m.peer), cause.text));
    else if ((m.peer = gw_lost_peer(comm->transport)) >= 0)
        gw_comm_abort(comm,
                      gw_fail(GW_ERR_NETWORK, "rank %d has died, or its connection has broken",
                              gw_comm_known_as(comm, m.peer)));
}

void gw_comm_name_silent(const gw_comm *comm, double seconds, gw_text *text)
{
    gw_transport *transport = comm->transport;
    const double end = gw_now() + seconds;
    bool *is_silent = gw_zeroed((size_t)comm->size, sizeof *is_silent);
    char nothing = 0;
    int silent = 0;

    transport->ops->notify(transport, GW_ANY_PEER, GW_TAG_WAITING, &nothing, 1);
    for (int rank = 0; is_silent != NULL && rank < comm->size; rank++)
        silent += is_silent[rank] = rank != comm->rank;
    while (silent > 0) {
        gw_message m = {false, GW_ANY_PEER, GW_TAG_WAITING, &nothing, 1};
        if (transport->ops->try_receive(transport, &m)) {
            silent -= is_silent[m.peer];
            is_silent[m.peer] = false;
        } else if (gw_now() < end) {
            nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
        } else {
            gw_text_add(text, "; ");
            gw_name_ranks(comm, is_silent, text);
            gw_text_add(text, " did not answer");
            break;
        }
    }
    free(is_silent);
}

/*
 * Leaving. All tell rank 0, which then tells all. In an agreement, the messages of later rounds
 * would wait unreceived, as those of a peer's call do.
 */

/* For a message of the work in flight to find its receive. */
static const double UNRECEIVED_SECONDS = 1;

void gw_comm_start_leaving(gw_comm *comm)
{
    comm->leaving_notices = comm->rank == 0 ? comm->size - 1 : 1;
    comm->unneeded_at = gw_now();
    if (comm->rank != 0 && !comm->failed)
        comm->transport->ops->notify(comm->transport, 0, GW_TAG_LEAVING, "", 1);
}

bool gw_comm_all_have_left(gw_comm *comm)
{
    gw_transport *transport = comm->transport;
    char nothing = 0;

    gw_comm_flush_abort(comm);
    gw_comm_receive_abort(comm);
    while (!comm->failed && comm->leaving_notices > 0 &&
           transport->ops->try_receive(
               transport, &(gw_message){false, GW_ANY_PEER, GW_TAG_LEAVING, &nothing, 1}))
        if (--comm->leaving_notices == 0 && comm->rank == 0)
            transport->ops->notify(transport, GW_ANY_PEER, GW_TAG_LEAVING, "", 1);
    if (comm->failed || comm->leaving_notices == 0)
        return true;

    if (!transport->ops->has_unreceived(transport))
        comm->unneeded_at = gw_now();
    else if (gw_now() - comm->unneeded_at > UNRECEIVED_SECONDS)
        gw_comm_abort(comm, gw_fail(GW_ERR_STATE, "it has left the engine, as at its exit"));
    return comm->failed;
}
