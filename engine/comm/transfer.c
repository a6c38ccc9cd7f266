#include "comm/transfer.h"

#include "base/clock.h"

#include <stdlib.h>

enum {
    RANKS_NAMED = 16
};

atomic_int gw_waiting_callers;
gw_wakeup gw_progress_wakeup;

static _Atomic(gw_transfer *) submitted; /* a stack */
static atomic_int pending;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* of the transports, and of `busy` */
static gw_comm *busy;

/* What one holder of the lock has ended. Callbacks submit more, so they run after it. */
typedef struct completions {
    gw_transfer *first, **end;
    gw_comm *faulty; /* whose transport has reported `fault` */
    gw_error fault;
} completions;

/* Leaves the error's text unset, since this runs at every poll. */
static void begin(completions *c)
{
    c->first = NULL;
    c->end = &c->first;
    c->faulty = NULL;
    c->fault.status = GW_OK;
}

static void note_fault(completions *c, gw_comm *comm, gw_status status)
{
    if (status != GW_OK && c->faulty == NULL) {
        c->faulty = comm;
        gw_error_keep(&c->fault, status);
    }
}

static void note_end(gw_message *message, gw_status status, void *context)
{
    gw_transfer *transfer = (gw_transfer *)message;
    completions *c = context;

    note_fault(c, transfer->comm, status);
    transfer->next = NULL;
    *c->end = transfer;
    c->end = &transfer->next;
}

static void complete(const completions *c)
{
    for (gw_transfer *transfer = c->first, *next; transfer != NULL; transfer = next) {
        next = transfer->next;
        if (transfer->started != 0)
            transfer->comm->hooks->transfer_ended(transfer);
        transfer->comm->activity++;
        pending--;
        transfer->done(transfer);
    }
}

void gw_transfer_submit(gw_transfer *transfer)
{
    pending++;
    transfer->next = atomic_load(&submitted);
    while (!atomic_compare_exchange_weak(&submitted, &transfer->next, transfer))
        ;
    gw_wakeup_signal(gw_waiting_callers > 0 ? &gw_callers_wakeup : &gw_progress_wakeup);
}

bool gw_transfers_pending(void)
{
    return pending > 0;
}

static void start(gw_transfer *transfer, completions *c)
{
    gw_comm *comm = transfer->comm;
    gw_transport *transport = comm->transport;

    if (comm->failed) {
        note_end(&transfer->message, GW_OK, c);
        return;
    }
    transfer->started = comm->observer != NULL ? gw_now() : 0;
    const gw_status status = transport->ops->start(transport, &transfer->message);
    if (status != GW_OK) {
        note_end(&transfer->message, status, c);
    } else if (transport->started.count == 1) {
        comm->next_busy = busy;
        busy = comm;
    }
}

/* Stops at a fault, so that a second comm's is not lost. Returns whether there were any. */
static bool start_submitted(completions *c)
{
    static gw_transfer *oldest;
    const bool any = oldest != NULL || submitted != NULL;

    if (oldest == NULL) {
        for (gw_transfer *t = atomic_exchange(&submitted, NULL), *next; t != NULL; t = next) {
            next = t->next;
            t->next = oldest;
            oldest = t;
        }
    }
    for (gw_transfer *t; (t = oldest) != NULL && c->faulty == NULL;) {
        oldest = t->next;
        start(t, c);
    }
    return any;
}

bool gw_transfers_advance(void (*fail)(gw_comm *comm, gw_status status))
{
    completions c;

    if (pending == 0 || pthread_mutex_trylock(&lock) != 0)
        return false;
    begin(&c);
    bool moved = start_submitted(&c);
    for (gw_comm **link = &busy, *comm; (comm = *link) != NULL && c.faulty == NULL;) {
        const size_t progress = comm->transport->progress;
        note_fault(&c, comm, comm->transport->ops->test(comm->transport, note_end, &c));
        if (comm->transport->progress != progress) {
            comm->activity++;
            moved = true;
        }
        if (comm->transport->started.count == 0)
            *link = comm->next_busy;
        else
            link = &comm->next_busy;
    }
    pthread_mutex_unlock(&lock);
    if (c.faulty != NULL)
        fail(c.faulty, gw_error_raise(&c.fault));
    complete(&c);
    return moved || c.first != NULL;
}

void gw_transfers_cancel(gw_comm *comm)
{
    gw_comm **link = &busy;
    completions c;

    begin(&c);
    pthread_mutex_lock(&lock);
    while (*link != NULL && *link != comm)
        link = &(*link)->next_busy;
    if (*link != NULL) {
        *link = comm->next_busy;
        comm->buffers_held = !comm->transport->ops->cancel(comm->transport, note_end, &c);
    }
    pthread_mutex_unlock(&lock);
    complete(&c);
}

void gw_name_ranks(const gw_comm *comm, const bool *flags, gw_text *text)
{
    gw_text list = {0};
    int count = 0;

    for (int rank = 0; rank < comm->size; rank++)
        if (flags[rank] && count++ < RANKS_NAMED)
            gw_text_add(&list, "%s %d", count > 1 ? "," : "", gw_comm_known_as(comm, rank));
    gw_text_add(text, "rank%s%s%s", count > 1 ? "s" : "", list.chars,
                count > RANKS_NAMED ? " and more" : "");
}

void gw_transfers_name_peers(const gw_comm *comm, gw_text *text)
{
    const gw_transport *transport = comm->transport;
    bool *awaited = gw_zeroed((size_t)comm->size, sizeof *awaited);
    bool any = false;

    pthread_mutex_lock(&lock);
    /* The peers of sends count only if nothing is to be received. */
    for (int is_send = 0; awaited != NULL && !any && is_send <= 1; is_send++)
        for (size_t i = 0; i < transport->started.count; i++)
            if (transport->started.at[i]->is_send == is_send)
                any = awaited[transport->started.at[i]->peer] = true;
    pthread_mutex_unlock(&lock);
    if (any) {
        gw_text_add(text, ", waiting for ");
        gw_name_ranks(comm, awaited, text);
    }
    free(awaited);
}
