#include "transport/local/local_transport.h"

#include "base/clock.h"
#include "base/hash.h"

#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

/* A send or a receive. Until it is matched, it waits in the mailbox of the rank that receives. */
typedef struct envelope {
    gw_message message;
    uint64_t group;
    int sender; /* in that group */
    bool matched, lost;
    bool is_notice; /* nobody waits for it, so whoever matches it frees it */
    double due;
    struct envelope *next;
    char copy[];
} envelope;

struct gw_network {
    pthread_mutex_t lock;
    int ranks;
    uint64_t seed;
    double delay;
    int failing_rank, countdown;
    atomic_bool has_failed;
    envelope *mailboxes[]; /* the oldest first */
};

typedef struct endpoint {
    gw_transport base;
    gw_network *network;
    uint64_t group, splits, draws;
    GW_ARRAY(envelope *) envelopes; /* by started message; only its room is used */
    int members[];                  /* by rank: its rank in the network */
} endpoint;

static gw_status open_endpoint(gw_network *network, int rank, int size, gw_transport **made);

static envelope seal(const endpoint *e, const gw_message *m)
{
    return (envelope){*m, e->group, m->is_send ? e->base.rank : m->peer};
}

static envelope **mailbox_of(const endpoint *e, const gw_message *m)
{
    return &e->network->mailboxes[e->members[m->is_send ? m->peer : e->base.rank]];
}

static bool are_pair(const envelope *old, const envelope *fresh)
{
    return old->message.is_send != fresh->message.is_send && old->group == fresh->group &&
           old->message.tag == fresh->message.tag &&
           (old->sender == fresh->sender || fresh->sender == GW_ANY_PEER);
}

/* With the lock. Moves the data if the other end waits in the mailbox; else returns its end. */
static envelope **match(const endpoint *e, envelope *fresh)
{
    envelope **link = mailbox_of(e, &fresh->message);

    while (*link != NULL && !are_pair(*link, fresh))
        link = &(*link)->next;
    envelope *old = *link;
    if (old == NULL)
        return link;

    const envelope *send = fresh->message.is_send ? fresh : old;
    envelope *receive = fresh->message.is_send ? old : fresh;
    *link = old->next;
    receive->lost = send->message.bytes > receive->message.bytes;
    receive->message.peer = send->sender;
    receive->message.bytes = send->message.bytes;
    if (!receive->lost && send->message.bytes > 0)
        memcpy(receive->message.data, send->message.data, send->message.bytes);
    old->matched = fresh->matched = true;
    if (old->is_notice)
        free(old);
    return NULL;
}

static gw_status start(gw_transport *t, gw_message *m)
{
    endpoint *e = (endpoint *)t;
    gw_network *n = e->network;
    const bool has_room =
        gw_array_reserve(&t->started, 1) && gw_array_reserve(&e->envelopes, t->started.count + 1);
    envelope *fresh = has_room ? malloc(sizeof *fresh) : NULL;
    if (fresh == NULL)
        return gw_fail_memory("the list of transfers");

    e->draws = gw_hash_number(e->draws, n->seed);
    *fresh = seal(e, m);
    fresh->due = gw_now() + n->delay * 0x1p-64 * (double)e->draws;
    e->envelopes.at[t->started.count] = fresh;
    t->started.at[t->started.count++] = m;

    pthread_mutex_lock(&n->lock);
    if (e->members[t->rank] == n->failing_rank && n->countdown > 0 && --n->countdown == 0)
        n->has_failed = fresh->matched = fresh->lost = true;
    envelope **end = fresh->lost ? NULL : match(e, fresh);
    if (end != NULL)
        *end = fresh;
    pthread_mutex_unlock(&n->lock);
    return GW_OK;
}

/* Ends the messages that are due, or with `all` every one. */
static void end_messages(endpoint *e, bool all, gw_message_fn ended, void *context)
{
    gw_transport *t = &e->base;
    const double now = gw_now();
    size_t left = 0;

    pthread_mutex_lock(&e->network->lock);
    for (size_t i = 0; i < t->started.count; i++) {
        gw_message *m = t->started.at[left] = t->started.at[i];
        envelope *its = e->envelopes.at[left] = e->envelopes.at[i];
        if (!all && (!its->matched || its->due > now)) {
            left++;
            continue;
        }
        if (!its->matched) {
            envelope **link = mailbox_of(e, m);
            while (*link != its)
                link = &(*link)->next;
            *link = its->next;
        }
        m->bytes = its->message.bytes;
        ended(m, its->lost && !all ? gw_fail(GW_ERR_MPI, "a transfer was lost") : GW_OK, context);
        free(its);
    }
    t->started.count = left;
    pthread_mutex_unlock(&e->network->lock);
}

static gw_status test(gw_transport *t, gw_message_fn ended, void *context)
{
    end_messages((endpoint *)t, false, ended, context);
    return GW_OK;
}

static bool cancel(gw_transport *t, gw_message_fn ended, void *context)
{
    end_messages((endpoint *)t, true, ended, context);
    return true;
}

static void notify(gw_transport *t, int to, int tag, const void *data, size_t bytes)
{
    const endpoint *e = (const endpoint *)t;

    pthread_mutex_lock(&e->network->lock);
    for (int peer = 0; peer < t->size; peer++) {
        const bool is_for_it = to == GW_ANY_PEER ? peer != t->rank : peer == to;
        envelope *notice = is_for_it ? malloc(sizeof *notice + bytes) : NULL;
        if (notice == NULL)
            continue;
        *notice = seal(e, &(gw_message){true, peer, tag, notice->copy, bytes});
        notice->is_notice = true;
        memcpy(notice->copy, data, bytes);
        envelope **end = match(e, notice);
        if (end != NULL)
            *end = notice;
        else
            free(notice);
    }
    pthread_mutex_unlock(&e->network->lock);
}

static bool try_receive(gw_transport *t, gw_message *m)
{
    const endpoint *e = (const endpoint *)t;
    envelope receive = seal(e, m);

    pthread_mutex_lock(&e->network->lock);
    match(e, &receive);
    pthread_mutex_unlock(&e->network->lock);
    *m = receive.message;
    return receive.matched && !receive.lost;
}

static bool has_unreceived(gw_transport *t)
{
    const endpoint *e = (const endpoint *)t;
    bool found = false;

    pthread_mutex_lock(&e->network->lock);
    for (const envelope *its = *mailbox_of(e, &(gw_message){0}); its != NULL; its = its->next)
        found |= its->message.is_send && its->group == e->group;
    pthread_mutex_unlock(&e->network->lock);
    return found;
}

static gw_status check(void)
{
    return GW_OK;
}

static gw_status connect_ranks(gw_transport *t, bool *connected)
{
    (void)t;
    *connected = true;
    return GW_OK;
}

static bool takes_gpu_memory(bool guess)
{
    (void)guess;
    return false;
}

static gw_status split(gw_transport *t, const int *ranks, int count, gw_transport **part)
{
    endpoint *e = (endpoint *)t;

    GW_TRY(open_endpoint(e->network, 0, count, part));
    endpoint *made = (endpoint *)*part;
    made->group = gw_hash_number(e->group, ++e->splits);
    for (int i = 0; i < count; i++) {
        made->members[i] = e->members[ranks[i]];
        if (ranks[i] == t->rank)
            made->base.rank = i;
    }
    return GW_OK;
}

static void close_endpoint(gw_transport *t, bool drained)
{
    (void)drained; /* No later group has the same number. */
    free(t->started.at);
    free(((endpoint *)t)->envelopes.at);
    free(t);
}

static gw_status open_endpoint(gw_network *network, int rank, int size, gw_transport **made)
{
    static const gw_transport_ops ops = {check,
                                         connect_ranks,
                                         takes_gpu_memory,
                                         start,
                                         test,
                                         cancel,
                                         notify,
                                         try_receive,
                                         has_unreceived,
                                         .split = split,
                                         .close = close_endpoint};
    endpoint *e = malloc(sizeof *e + (size_t)size * sizeof *e->members);
    if (e == NULL)
        return gw_fail_memory("an engine");

    *e = (endpoint){{&ops, rank, size, INT_MAX, .concurrent = true, .in_process = true,
                     .small_bytes = GW_MOST_SMALL_BYTES},
                    network,
                    .draws = rank};
    for (int i = 0; i < size; i++)
        e->members[i] = i;
    *made = &e->base;
    return GW_OK;
}

gw_status gw_network_open(gw_network *network, int rank, gw_transport **transport)
{
    return open_endpoint(network, rank, network->ranks, transport);
}

gw_network *gw_network_create(int ranks, uint64_t seed, double delay)
{
    gw_network *network = calloc(1, sizeof *network + (size_t)ranks * sizeof(envelope *));

    if (network != NULL)
        *network = (gw_network){PTHREAD_MUTEX_INITIALIZER, ranks, seed, delay};
    return network;
}

void gw_network_destroy(gw_network *network)
{
    for (int rank = 0; rank < network->ranks; rank++) {
        for (envelope *notice = network->mailboxes[rank], *next; notice != NULL; notice = next) {
            next = notice->next;
            free(notice);
        }
    }
    free(network);
}

void gw_network_fail(gw_network *network, int rank, int nth)
{
    pthread_mutex_lock(&network->lock);
    network->failing_rank = rank;
    network->countdown = nth;
    pthread_mutex_unlock(&network->lock);
}

bool gw_network_has_failed(gw_network *network)
{
    return network->has_failed;
}
