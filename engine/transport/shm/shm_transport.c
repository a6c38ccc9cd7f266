#include "transport/shm/shm_transport.h"

#include "transport/shm/channel.h"

#include <stdlib.h>
#include <string.h>

struct gw_shm {
    gw_transport base;
    gw_transport_ops ops;
    gw_transport *inner;
    gw_own_region own;
    int own_place;

    pthread_mutex_t lock; /* of what follows, which any thread's try_receive() changes too */
    GW_ARRAY(gw_channel) channels; /* by place; once open, only those that both ends have mapped */
    gw_channel **channel_to;       /* by rank, or NULL */
    gw_message_list ended;
    gw_error fault; /* for the next test() */
};

/* Messages */

static gw_status start(gw_transport *t, gw_message *m)
{
    gw_shm *s = (gw_shm *)t;
    gw_channel *channel = m->space == NULL ? s->channel_to[m->peer] : NULL;
    gw_status status;

    if (!gw_array_reserve(&t->started, 1))
        return gw_fail_memory("the list of transfers");
    if (channel != NULL) {
        pthread_mutex_lock(&s->lock);
        status = gw_channel_start(channel, m);
        pthread_mutex_unlock(&s->lock);
    } else {
        status = s->inner->ops->start(s->inner, m);
    }
    if (status == GW_OK)
        t->started.at[m->place = t->started.count++] = m;
    return status;
}

typedef struct listener {
    gw_transport *transport;
    gw_message_fn ended;
    void *context;
} listener;

static void report(gw_message *m, gw_status status, void *context)
{
    const listener *l = context;
    gw_transport *t = l->transport;
    gw_message *last = t->started.at[--t->started.count];

    t->started.at[last->place = m->place] = last;
    l->ended(m, status, l->context);
}

static void lock_and_advance(gw_shm *s)
{
    pthread_mutex_lock(&s->lock);
    for (size_t i = 0; i < s->channels.count; i++)
        gw_error_keep(&s->fault, gw_channel_advance(&s->channels.at[i]));
}

static gw_status test(gw_transport *t, gw_message_fn ended, void *context)
{
    gw_shm *s = (gw_shm *)t;
    listener l = {t, ended, context};

    lock_and_advance(s);
    for (gw_message *m; (m = gw_message_list_pop(&s->ended)) != NULL;)
        report(m, GW_OK, &l);
    t->progress = 0;
    for (size_t i = 0; i < s->channels.count; i++)
        t->progress += s->channels.at[i].in.own + s->channels.at[i].out.own;
    const gw_status status = gw_error_raise(&s->fault);
    pthread_mutex_unlock(&s->lock);
    if (status != GW_OK || s->inner->started.count == 0)
        return status;
    return s->inner->ops->test(s->inner, report, &l);
}

/* A peer may yet write to the heap, but a failed comm makes no further use of that. */
static bool cancel(gw_transport *t, gw_message_fn ended, void *context)
{
    gw_shm *s = (gw_shm *)t;
    listener l = {t, ended, context};

    pthread_mutex_lock(&s->lock);
    s->own.region->cancellations++;
    for (size_t i = 0; i < s->channels.count; i++)
        gw_channel_cancel(&s->channels.at[i]);
    s->ended = (gw_message_list){0};
    pthread_mutex_unlock(&s->lock);

    const bool released = s->inner->ops->cancel(s->inner, report, &l);
    s->own.is_held |= !released;
    while (t->started.count > 0)
        report(t->started.at[0], GW_OK, &l);
    return released;
}

static void notify(gw_transport *t, int to, int tag, const void *data, size_t bytes)
{
    gw_transport *inner = ((gw_shm *)t)->inner;
    inner->ops->notify(inner, to, tag, data, bytes);
}

static bool try_receive(gw_transport *t, gw_message *m)
{
    gw_shm *s = (gw_shm *)t;
    bool found = false;

    lock_and_advance(s);
    for (size_t i = 0; i < s->channels.count && !found; i++)
        if (m->peer == GW_ANY_PEER || m->peer == s->channels.at[i].peer)
            found = gw_channel_try_receive(&s->channels.at[i], m);
    pthread_mutex_unlock(&s->lock);
    return found || s->inner->ops->try_receive(s->inner, m);
}

static bool has_unreceived(gw_transport *t)
{
    gw_shm *s = (gw_shm *)t;
    bool found = false;

    lock_and_advance(s);
    for (size_t i = 0; i < s->channels.count; i++)
        found |= s->channels.at[i].early != NULL;
    pthread_mutex_unlock(&s->lock);
    return found || s->inner->ops->has_unreceived(s->inner);
}

static int lost_peer(gw_transport *t)
{
    return gw_lost_peer(((gw_shm *)t)->inner);
}

static void *allocate(gw_transport *t, size_t bytes)
{
    return bytes > GW_CHANNEL_SMALL_BYTES ? gw_region_allocate(&((gw_shm *)t)->own, bytes) : NULL;
}

static void release(gw_transport *t, void *memory)
{
    gw_region_release(&((gw_shm *)t)->own, memory);
}

/* Groups */

static gw_status connect_ranks(gw_transport *t, bool *connected)
{
    (void)t;
    *connected = true;
    return GW_OK;
}

static gw_status split(gw_transport *t, const int *ranks, int count, gw_transport **part)
{
    gw_transport *inner = ((gw_shm *)t)->inner;
    return inner->ops->split(inner, ranks, count, part);
}

static void close_both(gw_transport *t, bool drained)
{
    gw_transport *inner = ((gw_shm *)t)->inner;

    gw_shm_destroy((gw_shm *)t);
    inner->ops->close(inner, drained);
}

gw_shm *gw_shm_create(gw_transport *inner, const int *host, int count, gw_region_address *address)
{
    gw_shm *s = calloc(1, sizeof *s);

    *address = (gw_region_address){0};
    if (s == NULL || !gw_region_create(count, &s->own)) {
        free(s);
        return NULL;
    }
    s->inner = inner;
    s->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    s->channel_to = gw_zeroed((size_t)inner->size, sizeof(gw_channel *));
    if (s->channel_to == NULL || !gw_array_reserve(&s->channels, (size_t)count)) {
        gw_shm_destroy(s);
        return NULL;
    }
    for (int place = 0; place < count; place++) {
        s->channels.at[s->channels.count++] =
            (gw_channel){host[place], s->own.region, .ended = &s->ended,
                         .in = gw_region_ring(s->own.region, count, place)};
        if (host[place] == inner->rank)
            s->own_place = place;
    }
    *address = s->own.address;
    return s;
}

void gw_shm_map(gw_shm *shm, int place, gw_region_address address)
{
    gw_channel *channel = &shm->channels.at[place];

    if (place == shm->own_place || address.pid == 0)
        return;
    channel->theirs = gw_region_map(address);
    if (channel->theirs == NULL)
        return;
    channel->out = gw_region_ring(channel->theirs, (int)shm->channels.count, shm->own_place);
    shm->own.region->has_mapped[place] = true;
}

gw_transport *gw_shm_open(gw_shm *shm)
{
    gw_transport *inner = shm->inner;
    const size_t places = shm->channels.count;

    shm->channels.count = 0;
    for (gw_channel *c = shm->channels.at; c < shm->channels.at + places; c++) {
        if (c->theirs != NULL && c->theirs->has_mapped[shm->own_place])
            *(shm->channel_to[c->peer] = &shm->channels.at[shm->channels.count++]) = *c;
        else
            gw_channel_close(c);
    }
    if (shm->channels.count == 0) {
        gw_shm_destroy(shm);
        return inner;
    }
    shm->ops = (gw_transport_ops){
        .check = inner->ops->check,
        .connect = connect_ranks,
        .takes_gpu_memory = inner->ops->takes_gpu_memory,
        .start = start,
        .test = test,
        .cancel = cancel,
        .notify = notify,
        .try_receive = try_receive,
        .has_unreceived = has_unreceived,
        .lost_peer = lost_peer,
        .allocate = allocate,
        .release = release,
        .split = split,
        .close = close_both,
    };
    shm->base = *inner;
    shm->base.ops = &shm->ops;
    shm->base.small_bytes = GW_CHANNEL_SMALL_BYTES;
    memset(&shm->base.started, 0, sizeof shm->base.started);
    return &shm->base;
}

void gw_shm_destroy(gw_shm *shm)
{
    for (size_t i = 0; i < shm->channels.count; i++)
        gw_channel_close(&shm->channels.at[i]);
    gw_region_destroy(&shm->own);
    free(shm->base.started.at);
    free(shm->channels.at);
    free(shm->channel_to);
    free(shm);
}
