#include "transport/device/device_transport.h"

#include "cuda/driver.h"
#include "transport/device/exchange.h"

#include <stdlib.h>
#include <string.h>

/* Messages */

static bool is_ready(const gw_exchange *x)
{
    const gw_nccl_rounds *nccl = x->transport->nccl;

    return x->awaited == 0 && gw_copy_is_done(x->copy) && !gw_nccl_is_due(&x->nccl) &&
           !(x->needs_calm && nccl != NULL && nccl->is_running);
}

/* Takes the steps that need no wait. Returns whether the message has ended. */
static bool advance(gw_exchange *x)
{
    gw_device_transport *d = x->transport;

    while (d->fault.status == GW_OK && is_ready(x)) {
        const gw_exchange_step step = x->next;
        if (step == NULL)
            return true;
        x->next = NULL;
        x->needs_calm = false;
        d->steps++;
        gw_error_keep(&d->fault, step(x));
    }
    return false;
}

static void wait_for_turn(gw_exchange *x)
{
    const gw_device_transport *d = x->transport;
    const gw_message *m = x->message;

    for (size_t i = 0; i < d->base.started.count; i++) {
        const gw_message *other = d->base.started.at[i];
        if (other->tag == m->tag && other->peer == m->peer && other->is_send == m->is_send &&
            d->exchanges.at[i]->successor == NULL) {
            d->exchanges.at[i]->successor = x;
            x->awaited++;
        }
    }
}

/* The exchange for the next message to start. NULL if memory runs out. */
static gw_exchange *spare_exchange(gw_device_transport *d)
{
    const size_t place = d->base.started.count;

    if (!gw_array_reserve(&d->base.started, 1) || !gw_array_reserve(&d->exchanges, 1))
        return NULL;
    if (place == d->exchanges.count) {
        d->exchanges.at[place] = malloc(sizeof(gw_exchange));
        d->exchanges.count += d->exchanges.at[place] != NULL;
    }
    return d->exchanges.at[place];
}

static gw_status start(gw_transport *t, gw_message *m)
{
    gw_device_transport *d = (gw_device_transport *)t;
    gw_exchange *x = spare_exchange(d);

    if (x == NULL)
        return gw_fail_memory("the list of transfers");
    if (m->space != NULL && m->bytes > 0 && gw_driver_locate(m->data).gpu != m->space->gpu)
        return gw_fail(GW_ERR_ARGUMENT, "a message's data at %p is not on GPU %d", m->data,
                       m->space->gpu);
    memset(x, 0, sizeof *x); /* its padding travels too */
    x->transport = d;
    x->message = m;
    x->has_two_tags = m->tag >= d->first_tag && d->ways[m->peer] != 0;
    x->next = gw_exchange_begin;
    if (m->may_go_direct || m->space != NULL)
        wait_for_turn(x);
    t->started.at[t->started.count++] = m;
    advance(x);
    return GW_OK;
}

static void end_leg(gw_message *leg, gw_status status, void *context)
{
    gw_device_transport *d = context;

    gw_error_keep(&d->fault, status);
    ((gw_leg *)leg)->exchange->awaited--;
}

static void end(gw_device_transport *d, size_t place, gw_message_fn ended, void *context)
{
    const size_t last = --d->base.started.count;
    gw_exchange *x = d->exchanges.at[place];

    d->base.started.at[place] = d->base.started.at[last];
    d->exchanges.at[place] = d->exchanges.at[last];
    d->exchanges.at[last] = x;
    if (x->successor != NULL)
        x->successor->awaited--;
    gw_exchange_drop_bounce(x);
    ended(x->message, GW_OK, context);
}

static gw_status test(gw_transport *t, gw_message_fn ended, void *context)
{
    gw_device_transport *d = (gw_device_transport *)t;

    if (d->inner->started.count > 0)
        gw_error_keep(&d->fault, d->inner->ops->test(d->inner, end_leg, d));
    gw_error_keep(&d->fault, gw_copies_advance(d->streams));
    if (d->nccl != NULL)
        gw_error_keep(&d->fault, gw_nccl_advance(d->nccl));
    for (size_t i = 0; i < t->started.count;) {
        if (advance(d->exchanges.at[i]))
            end(d, i, ended, context);
        else
            i++;
    }
    t->progress = d->steps + d->inner->progress;
    return gw_error_raise(&d->fault);
}

static bool cancel(gw_transport *t, gw_message_fn ended, void *context)
{
    gw_device_transport *d = (gw_device_transport *)t;
    const bool has_legs = !d->inner->ops->cancel(d->inner, end_leg, d);
    bool released = gw_copies_drain(d->streams) && !has_legs;

    if (d->nccl != NULL)
        released &= gw_nccl_cancel(d->nccl);
    for (size_t i = 0; i < t->started.count; i++)
        released &= !d->exchanges.at[i]->is_offered;
    for (size_t i = 0; !released && i < t->started.count; i++)
        d->exchanges.at[i]->bounce = NULL;
    while (t->started.count > 0)
        end(d, 0, ended, context);
    while (has_legs && d->exchanges.count > 0)
        gw_abandon(d->exchanges.at[--d->exchanges.count]);
    d->fault.status = GW_OK;
    return released;
}

/* What the inner transport does alone */

static gw_transport *inner_of(gw_transport *t)
{
    return ((gw_device_transport *)t)->inner;
}

static gw_status connect_ranks(gw_transport *t, bool *connected)
{
    return inner_of(t)->ops->connect(inner_of(t), connected);
}

static void notify(gw_transport *t, int to, int tag, const void *data, size_t bytes)
{
    inner_of(t)->ops->notify(inner_of(t), to, tag, data, bytes);
}

static bool try_receive(gw_transport *t, gw_message *m)
{
    return inner_of(t)->ops->try_receive(inner_of(t), m);
}

static bool has_unreceived(gw_transport *t)
{
    return inner_of(t)->ops->has_unreceived(inner_of(t));
}

static int lost_peer(gw_transport *t)
{
    return gw_lost_peer(inner_of(t));
}

static void *allocate(gw_transport *t, size_t bytes)
{
    return inner_of(t)->ops->allocate(inner_of(t), bytes);
}

static void release(gw_transport *t, void *memory)
{
    inner_of(t)->ops->release(inner_of(t), memory);
}

static gw_status split(gw_transport *t, const int *ranks, int count, gw_transport **part)
{
    return inner_of(t)->ops->split(inner_of(t), ranks, count, part);
}

/* Opening and closing */

static void close_both(gw_transport *t, bool drained)
{
    gw_device_transport *d = (gw_device_transport *)t;

    gw_nccl_close(d->nccl, drained);
    gw_copies_close(d->streams);
    gw_ipc_close(&d->ipc, drained);
    d->inner->ops->close(d->inner, drained);
    for (size_t i = 0; i < d->exchanges.count; i++)
        free(d->exchanges.at[i]);
    free(d->exchanges.at);
    free(t->started.at);
    free(d->ways);
    free(d);
}

gw_device_transport *gw_device_transport_open(gw_transport *inner, int first_tag)
{
    gw_device_transport *d = malloc(sizeof *d);
    _Atomic gw_ways *ways = gw_zeroed((size_t)inner->size, sizeof *ways);

    if (d == NULL || ways == NULL) {
        free(d);
        free(ways);
        return NULL;
    }
    *d = (gw_device_transport){*inner,
                               {inner->ops->check, connect_ranks, inner->ops->takes_gpu_memory,
                                start, test, cancel, notify, try_receive, has_unreceived, lost_peer,
                                inner->ops->allocate != NULL ? allocate : NULL, release, split,
                                close_both},
                               inner,
                               first_tag,
                               ways};
    d->base.ops = &d->ops;
    d->base.last_tag = (inner->last_tag - 1) / 2;
    memset(&d->base.started, 0, sizeof d->base.started);
    return d;
}
