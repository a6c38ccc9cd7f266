#include "transport/transport.h"

#include "base/clock.h"
#include "runtime/cuda/device.h"
#include "runtime/cuda/driver.h"
#include "runtime/progress.h"
#include "runtime/trace/trace.h"

#include <stdlib.h>

/* NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): requests outlive the calls that post them. */

enum {
    PEERS_NAMED = 16
};

static _Atomic(gw_transfer *) submitted; /* a stack */
static atomic_int pending;

static struct {
    pthread_mutex_t lock;
    GW_ARRAY(gw_transfer *) transfers;
    GW_ARRAY(MPI_Request) requests;
    /* Only their room is used. */
    GW_ARRAY(int) indices;
    GW_ARRAY(MPI_Status) statuses;
} posted = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* What one holder of the lock has finished. Callbacks submit more, so they run after it. */
typedef struct harvest {
    gw_transfer *first, **end;
    gw_comm *faulty; /* where MPI reported an error */
    gw_error fault;
} harvest;

static void begin(harvest *h)
{
    h->first = NULL;
    h->end = &h->first;
    h->faulty = NULL;
}

static void reap(harvest *h, gw_transfer *transfer)
{
    transfer->next = NULL;
    *h->end = transfer;
    h->end = &transfer->next;
}

static void note_fault(harvest *h, gw_comm *comm, gw_status status)
{
    if (status == GW_OK || h->faulty != NULL)
        return;
    h->faulty = comm;
    h->fault.status = GW_OK;
    gw_error_keep(&h->fault, status);
}

static void deliver(harvest *h)
{
    if (h->faulty != NULL)
        gw_comm_fail(h->faulty, gw_error_raise(&h->fault), true);
    for (gw_transfer *transfer = h->first, *next; transfer != NULL; transfer = next) {
        next = transfer->next;
        if (transfer->posted != 0)
            gw_trace_transfer(transfer);
        transfer->comm->activity++;
        pending--;
        transfer->done(transfer);
    }
}

void gw_transport_submit(gw_transfer *transfer)
{
    pending++;
    transfer->next = atomic_load(&submitted);
    while (!atomic_compare_exchange_weak(&submitted, &transfer->next, transfer))
        ;
    gw_progress_wake();
}

bool gw_transport_pending(void)
{
    return pending > 0;
}

static bool mpi_has_ended(void)
{
    int finalized = 0;
    MPI_Finalized(&finalized);
    return finalized;
}

static gw_status post(gw_transfer *t)
{
    const size_t count = posted.transfers.count;
    if (mpi_has_ended())
        return gw_mpi_check();
    if (!gw_array_reserve(&posted.transfers, 1) || !gw_array_reserve(&posted.requests, 1) ||
        !gw_array_reserve(&posted.indices, count + 1) ||
        !gw_array_reserve(&posted.statuses, count + 1))
        return gw_fail_memory("the list of transfers");

    /* A CUDA-aware MPI works in the thread's context, and the progress thread starts with none. */
    void *previous = NULL;
    const gw_status status =
        t->device != NULL ? gw_cuda.enter(t->device->ordinal, &previous) : GW_OK;
    if (status != GW_OK) {
        gw_driver_restore(previous);
        return status;
    }

    t->posted = t->comm->trace != NULL ? gw_now() : 0;
    MPI_Request *request = &posted.requests.at[count];
    const int bytes = (int)t->bytes;
    const int result =
        t->is_send ? MPI_Isend(t->data, bytes, MPI_BYTE, t->peer, t->tag, t->comm->mpi, request)
                   : MPI_Irecv(t->data, bytes, MPI_BYTE, t->peer, t->tag, t->comm->mpi, request);
    gw_driver_restore(previous);
    if (result == MPI_SUCCESS) {
        posted.transfers.at[count] = t;
        posted.transfers.count = posted.requests.count = count + 1;
    }
    return gw_mpi_status(result, t->is_send ? "MPI_Isend" : "MPI_Irecv");
}

static bool post_submitted(harvest *h)
{
    gw_transfer *oldest = NULL;
    for (gw_transfer *t = atomic_exchange(&submitted, NULL), *next; t != NULL; t = next) {
        next = t->next;
        t->next = oldest;
        oldest = t;
    }

    for (gw_transfer *t = oldest, *next; t != NULL; t = next) {
        next = t->next;
        const gw_status status = t->comm->failed ? GW_OK : post(t);
        note_fault(h, t->comm, status);
        if (status != GW_OK || posted.transfers.count == 0 ||
            posted.transfers.at[posted.transfers.count - 1] != t)
            reap(h, t);
    }
    return oldest != NULL;
}

/* Closes the gaps that finished transfers have left. */
static void compact(void)
{
    size_t kept = 0;
    for (size_t i = 0; i < posted.transfers.count; i++) {
        if (posted.transfers.at[i] != NULL) {
            posted.transfers.at[kept] = posted.transfers.at[i];
            posted.requests.at[kept++] = posted.requests.at[i];
        }
    }
    posted.transfers.count = posted.requests.count = kept;
}

/*
 * MPI may need a context to advance a transfer that another thread posted. Returns what
 * gw_driver_restore() takes. A GPU that cannot be entered is left to its fences to report.
 */
static void *enter_posted_device(void)
{
    void *previous = NULL;

    for (size_t i = 0; i < posted.transfers.count; i++) {
        const gw_device *device = posted.transfers.at[i]->device;
        if (device != NULL) {
            gw_cuda.enter(device->ordinal, &previous);
            break;
        }
    }
    return previous;
}

static void test_posted(harvest *h)
{
    int count = 0;
    void *previous = enter_posted_device();
    const int result = MPI_Testsome((int)posted.requests.count, posted.requests.at, &count,
                                    posted.indices.at, posted.statuses.at);
    gw_driver_restore(previous);
    if (result != MPI_SUCCESS && result != MPI_ERR_IN_STATUS) {
        note_fault(h, posted.transfers.at[0]->comm, gw_mpi_status(result, "MPI_Testsome"));
        return;
    }

    for (int i = 0; i < count; i++) {
        gw_transfer *t = posted.transfers.at[posted.indices.at[i]];
        int bytes = 0;
        if (result == MPI_ERR_IN_STATUS)
            note_fault(h, t->comm, gw_mpi_status(posted.statuses.at[i].MPI_ERROR, "a transfer"));
        if (!t->is_send && MPI_Get_count(&posted.statuses.at[i], MPI_BYTE, &bytes) == MPI_SUCCESS)
            t->bytes = (size_t)bytes;
        posted.transfers.at[posted.indices.at[i]] = NULL;
        reap(h, t);
    }
    if (count > 0)
        compact();
}

bool gw_transport_progress(void)
{
    harvest h;

    if (pending == 0 || pthread_mutex_trylock(&posted.lock) != 0)
        return false;
    begin(&h);
    const bool any_new = post_submitted(&h);
    if (posted.transfers.count > 0 && !mpi_has_ended())
        test_posted(&h);
    pthread_mutex_unlock(&posted.lock);
    deliver(&h);
    return any_new || h.first != NULL;
}

void gw_transport_abandon(gw_comm *comm)
{
    harvest h;

    begin(&h);
    pthread_mutex_lock(&posted.lock);
    post_submitted(&h);
    void *previous = enter_posted_device();
    for (size_t i = 0; i < posted.transfers.count; i++) {
        gw_transfer *t = posted.transfers.at[i];
        int done = mpi_has_ended();
        if (t->comm != comm)
            continue;
        /* A send cannot be cancelled, nor a receive that has begun. */
        if (!done && !t->is_send)
            MPI_Cancel(&posted.requests.at[i]);
        if (!done)
            MPI_Test(&posted.requests.at[i], &done, MPI_STATUS_IGNORE);
        if (!done) {
            MPI_Request_free(&posted.requests.at[i]);
            comm->pinned = true;
        }
        posted.transfers.at[i] = NULL;
        reap(&h, t);
    }
    gw_driver_restore(previous);
    compact();
    pthread_mutex_unlock(&posted.lock);
    deliver(&h);
}

/* The lowest peer above `after` with a posted transfer in that direction; -1 if none. */
static int next_peer(const gw_comm *comm, bool is_send, int after)
{
    int lowest = -1;
    for (size_t i = 0; i < posted.transfers.count; i++) {
        const gw_transfer *t = posted.transfers.at[i];
        if (t->comm == comm && t->is_send == is_send && t->peer > after &&
            (lowest < 0 || t->peer < lowest))
            lowest = t->peer;
    }
    return lowest;
}

void gw_transport_name_peers(const gw_comm *comm, gw_text *text)
{
    pthread_mutex_lock(&posted.lock);
    const bool is_send = next_peer(comm, false, -1) < 0;
    int peer = next_peer(comm, is_send, -1);
    if (peer >= 0)
        gw_text_add(text, ", waiting for rank%s", next_peer(comm, is_send, peer) >= 0 ? "s" : "");
    for (int named = 0; peer >= 0 && named < PEERS_NAMED; named++) {
        gw_text_add(text, "%s %d", named > 0 ? "," : "", gw_comm_known_as(comm, peer));
        peer = next_peer(comm, is_send, peer);
    }
    if (peer >= 0)
        gw_text_add(text, " and more");
    pthread_mutex_unlock(&posted.lock);
}

/* NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker) */
