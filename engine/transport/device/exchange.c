#include "transport/device/exchange.h"

#include "cuda/driver.h"

static gw_status then(gw_exchange *x, gw_exchange_step next)
{
    x->next = next;
    return GW_OK;
}

/* For a step that allocates or maps, and so may wait for the whole GPU. */
static gw_status then_calmly(gw_exchange *x, gw_exchange_step next)
{
    x->needs_calm = true;
    return then(x, next);
}

static gw_status start_leg(gw_exchange *x, gw_leg *leg, void *data, size_t bytes,
                           const gw_address_space *space)
{
    const gw_message *m = x->message;
    const bool is_back = leg == &x->back;
    gw_transport *inner = x->transport->inner;

    *leg = (gw_leg){{m->is_send != is_back, m->peer,
                     x->has_two_tags ? 2 * m->tag + is_back : m->tag, data, bytes, space},
                    x};
    GW_TRY(inner->ops->start(inner, &leg->message));
    x->awaited++;
    return GW_OK;
}

/* Each of these sends at one end, and receives at the other. */

static gw_status pass_offer(gw_exchange *x)
{
    return start_leg(x, &x->forth, &x->offer, sizeof x->offer, NULL);
}

static gw_status pass_answer(gw_exchange *x)
{
    return start_leg(x, &x->back, &x->answer, sizeof x->answer, NULL);
}

static gw_status pass_payload(gw_exchange *x)
{
    const gw_message *m = x->message;
    return start_leg(x, &x->payload, m->data, m->bytes, m->space);
}

static gw_status pass_bounce(gw_exchange *x)
{
    return start_leg(x, &x->payload, x->bounce, x->message->bytes, NULL);
}

/* A kernel that is aborted ends the peer's receive too, with junk. So the sender vouches for it. */
static gw_status confirm_round(gw_exchange *x)
{
    return start_leg(x, &x->forth, &x->round, sizeof x->round, NULL);
}

static gw_status settle_round(gw_exchange *x)
{
    gw_nccl_settle(&x->nccl, x->round);
    return then(x, confirm_round);
}

static gw_status pass_round(gw_exchange *x)
{
    GW_TRY(start_leg(x, &x->forth, &x->round, sizeof x->round, NULL));
    return then(x, settle_round);
}

/* The GPU's memory */

static bool is_on_gpu(const gw_message *m)
{
    return m->space != NULL && m->bytes > 0;
}

static gw_ways open_ways(const gw_exchange *x)
{
    const gw_message *m = x->message;
    if (!is_on_gpu(m))
        return 0;

    gw_ways ways = x->transport->ways[m->peer];
    if ((ways & GW_WAY(GW_GPU_TRANSPORT_NCCL)) && gw_nccl_gpu(x->transport->nccl) != m->space->gpu)
        ways &= ~GW_WAY(GW_GPU_TRANSPORT_NCCL);
    /* MPI may map its peers' memory, and fails on a pool's or on PyTorch's expandable segments. */
    if ((ways & GW_WAY(GW_GPU_TRANSPORT_MPI)) && !gw_driver_locate(m->data).shareable)
        ways &= ~GW_WAY(GW_GPU_TRANSPORT_MPI);
    return ways;
}

void gw_exchange_drop_bounce(gw_exchange *x)
{
    if (x->bounce != NULL)
        gw_allocator_return(x->message->space->allocator, x->bounce);
    x->bounce = NULL;
}

static gw_status take_bounce(gw_exchange *x, gw_memory_kind kind)
{
    gw_exchange_drop_bounce(x);
    return gw_allocator_take(x->message->space->allocator, kind, x->message->bytes, &x->bounce);
}

/* Copies the message's data to `other` for a send, and from it for a receive. */
static gw_status copy(gw_exchange *x, void *other, gw_exchange_step next)
{
    GW_TRY(gw_copy_start(&x->transport->streams, x->message, other, &x->copy));
    return then(x, next);
}

/* Sends */

static gw_status send_staged(gw_exchange *x)
{
    GW_TRY(take_bounce(x, GW_MEMORY_PINNED));
    return copy(x, x->bounce, pass_bounce);
}

static gw_status follow_answer(gw_exchange *x)
{
    x->is_offered = false;
    switch (x->answer.way) {
    case GW_GPU_TRANSPORT_IPC:
        return GW_OK;
    case GW_GPU_TRANSPORT_NCCL:
        x->round = gw_nccl_propose(x->transport->nccl, &x->nccl, x->message, x->answer.round);
        return pass_round(x);
    case GW_GPU_TRANSPORT_MPI:
        return pass_payload(x);
    default:
        return then_calmly(x, send_staged);
    }
}

static gw_status make_offer(gw_exchange *x)
{
    x->is_offered = x->offer.ways & GW_WAY(GW_GPU_TRANSPORT_IPC);
    GW_TRY(pass_answer(x));
    GW_TRY(pass_offer(x));
    return then(x, follow_answer);
}

static bool lend(gw_exchange *x, const void *data)
{
    return gw_ipc_lend(&x->transport->ipc, x->message->space->allocator, data, &x->offer.address);
}

static gw_status lend_and_offer(gw_exchange *x)
{
    if (lend(x, x->message->data))
        return make_offer(x);
    /* A copy within a GPU costs far less than any other way. */
    if (take_bounce(x, GW_MEMORY_SENDABLE) == GW_OK && lend(x, x->bounce))
        return copy(x, x->bounce, make_offer);
    x->offer.ways &= ~GW_WAY(GW_GPU_TRANSPORT_IPC);
    return make_offer(x);
}

static gw_status begin_send(gw_exchange *x)
{
    const gw_message *m = x->message;

    x->offer.bytes = m->bytes;
    x->offer.ways = open_ways(x);
    if (x->offer.ways == 0) {
        GW_TRY(pass_offer(x));
        return m->bytes > 0 ? pass_payload(x) : GW_OK;
    }
    if (!(x->offer.ways & GW_WAY(GW_GPU_TRANSPORT_IPC)))
        return make_offer(x);
    return gw_ipc_has_lent(&x->transport->ipc, m->data) ? lend_and_offer(x)
                                                        : then_calmly(x, lend_and_offer);
}

/* Receives */

static gw_status unstage(gw_exchange *x)
{
    x->message->bytes = x->payload.message.bytes;
    return is_on_gpu(x->message) ? copy(x, x->bounce, NULL) : GW_OK;
}

static gw_status receive_staged(gw_exchange *x)
{
    gw_message *m = x->message;

    if (is_on_gpu(m))
        GW_TRY(take_bounce(x, GW_MEMORY_PINNED));
    GW_TRY(start_leg(x, &x->payload, is_on_gpu(m) ? x->bounce : m->data, m->bytes, NULL));
    return then(x, unstage);
}

static gw_status take_offer(gw_exchange *x)
{
    gw_device_transport *d = x->transport;
    gw_message *m = x->message;

    if (x->offer.bytes > m->bytes)
        return gw_fail(GW_ERR_SYSTEM, "a message of %zu bytes came for a receive of %zu",
                       x->offer.bytes, m->bytes);
    if ((m->bytes = x->offer.bytes) == 0)
        return GW_OK;

    const gw_ways ways = x->offer.ways & open_ways(x);
    void *theirs = ways & GW_WAY(GW_GPU_TRANSPORT_IPC)
                       ? gw_ipc_map(&d->ipc, m->space->allocator, &x->offer.address)
                       : NULL;
    x->answer.way = gw_best_way(theirs != NULL ? ways : ways & ~GW_WAY(GW_GPU_TRANSPORT_IPC));
    d->received[x->answer.way] += is_on_gpu(m);
    switch (x->answer.way) {
    case GW_GPU_TRANSPORT_IPC:
        return copy(x, theirs, pass_answer);
    case GW_GPU_TRANSPORT_NCCL:
        x->answer.round = gw_nccl_propose(d->nccl, &x->nccl, m, 0);
        GW_TRY(pass_round(x));
        break;
    case GW_GPU_TRANSPORT_MPI:
        GW_TRY(pass_payload(x));
        break;
    default:
        GW_TRY(receive_staged(x));
    }
    return x->offer.ways != 0 ? pass_answer(x) : GW_OK;
}

static gw_status read_offer(gw_exchange *x)
{
    const gw_message *m = x->message;
    const gw_gpu_transport way = gw_best_way(x->offer.ways & open_ways(x));
    const bool may_wait =
        way == GW_GPU_TRANSPORT_IPC
            ? !gw_ipc_has_mapped(&x->transport->ipc, m->space->gpu, &x->offer.address)
            : way == GW_GPU_TRANSPORT_STAGING && is_on_gpu(m);

    return may_wait ? then_calmly(x, take_offer) : take_offer(x);
}

gw_status gw_exchange_begin(gw_exchange *x)
{
    const gw_message *m = x->message;

    if (x->has_two_tags && m->may_go_direct && m->is_send)
        return begin_send(x);
    if (x->has_two_tags && m->may_go_direct) {
        GW_TRY(pass_offer(x));
        return then(x, read_offer);
    }
    if (is_on_gpu(m))
        return then_calmly(x, m->is_send ? send_staged : receive_staged);
    return m->is_send ? start_leg(x, &x->payload, m->data, m->bytes, NULL) : receive_staged(x);
}
