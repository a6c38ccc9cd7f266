#include "transport/ucx/ucx_transport.h"

#include "base/clock.h"
#include "base/hash.h"
#include "transport/ucx/meeting.h"

#include <stdlib.h>
#include <string.h>

/* UCX's tag has, from the top: the group's share of the job's key, the sender, and our tag. */
enum {
    TAG_BITS = 24,
    RANK_BITS = 16,
    GROUP_SHIFT = TAG_BITS + RANK_BITS
};
static const ucp_tag_t WHOLE = ~UINT64_C(0);
static const ucp_tag_t SENDER = ((UINT64_C(1) << RANK_BITS) - 1) << TAG_BITS;

static const double FROZEN_SECONDS = 30;

typedef struct request {
    void *handle; /* NULL once UCX has ended it */
    ucs_status_t status;
} request;

/* Some ranks of a mesh. The parts of a split share that of their whole. */
typedef struct group {
    gw_transport base;
    gw_mesh *mesh;
    uint64_t key, splits;
    GW_ARRAY(request) requests; /* by started message */
    int members[];              /* their ranks in the mesh */
} group;

static gw_status open_group(gw_mesh *mesh, uint64_t key, const int *ranks, int count,
                            const int *members, gw_transport **made);

static gw_peer *peer_of(const group *g, int rank)
{
    return &g->mesh->peers[g->members[rank]];
}

static ucp_tag_t tag_of(const group *g, int sender, int tag)
{
    return g->key << GROUP_SHIFT | ((ucp_tag_t)sender << TAG_BITS & SENDER) | (ucp_tag_t)tag;
}

/* Messages */

static const ucp_request_param_t ALWAYS_A_REQUEST = {UCP_OP_ATTR_FLAG_NO_IMM_CMPL};

static request request_of(void *result)
{
    return UCS_PTR_IS_PTR(result) ? (request){result, UCS_INPROGRESS}
                                  : (request){NULL, UCS_PTR_STATUS(result)};
}

static gw_status start(gw_transport *t, gw_message *m)
{
    group *g = (group *)t;
    const gw_peer *peer = peer_of(g, m->peer);
    request r = {NULL, UCS_ERR_NOT_CONNECTED};

    if (!gw_array_reserve(&t->started, 1) || !gw_array_reserve(&g->requests, t->started.count + 1))
        return gw_fail_memory("the list of transfers");
    pthread_mutex_lock(&g->mesh->lock);
    if (!m->is_send)
        r = request_of(gw_ucx.ucp_tag_recv_nbx(g->mesh->worker, m->data, m->bytes,
                                               tag_of(g, m->peer, m->tag), WHOLE,
                                               &ALWAYS_A_REQUEST));
    else if (peer->broken_at == 0)
        r = request_of(gw_ucx.ucp_tag_send_nbx(peer->endpoint, m->data, m->bytes,
                                               tag_of(g, t->rank, m->tag), &ALWAYS_A_REQUEST));
    g->mesh->started++;
    pthread_mutex_unlock(&g->mesh->lock);

    g->requests.at[t->started.count] = r;
    t->started.at[t->started.count++] = m;
    return GW_OK;
}

static ucs_status_t test_one(request *r, gw_message *m)
{
    ucp_tag_recv_info_t from;

    if (r->handle == NULL)
        return r->status;
    r->status = m->is_send ? gw_ucx.ucp_request_check_status(r->handle)
                           : gw_ucx.ucp_tag_recv_request_test(r->handle, &from);
    if (r->status == UCS_OK && !m->is_send)
        m->bytes = from.length;
    if (r->status != UCS_INPROGRESS) {
        gw_ucx.ucp_request_free(r->handle);
        r->handle = NULL;
    }
    return r->status;
}

/*
 * Nobody polls a mesh without messages, so its last one lasts until UCX holds no more bytes. One of
 * a broken connection never ends, so that the peer's own account of it comes first.
 */
static gw_status test(gw_transport *t, gw_message_fn ended, void *context)
{
    group *g = (group *)t;
    gw_mesh *mesh = g->mesh;
    size_t left = 0;

    pthread_mutex_lock(&mesh->lock);
    gw_mesh_progress(mesh);
    for (size_t i = 0; i < t->started.count; i++) {
        gw_message *m = t->started.at[i];
        const ucs_status_t status = test_one(&g->requests.at[i], m);
        const bool has_arrived = status == UCS_OK || status == UCS_ERR_MESSAGE_TRUNCATED;
        if (has_arrived && (mesh->started > 1 || gw_mesh_is_flushed(mesh))) {
            mesh->started--;
            ended(m, gw_ucx_check(status, "receive"), context);
            continue;
        }
        if (!has_arrived && status != UCS_INPROGRESS)
            gw_peer_break(peer_of(g, m->peer));
        t->started.at[left] = m;
        g->requests.at[left++] = g->requests.at[i];
    }
    t->started.count = left;
    pthread_mutex_unlock(&mesh->lock);
    return GW_OK;
}

static bool cancel(gw_transport *t, gw_message_fn ended, void *context)
{
    group *g = (group *)t;
    bool released = true;

    pthread_mutex_lock(&g->mesh->lock);
    for (size_t i = 0; i < t->started.count; i++) {
        request *r = &g->requests.at[i];
        /* It has no effect on a send, nor on a receive that has begun. */
        if (r->handle != NULL)
            gw_ucx.ucp_request_cancel(g->mesh->worker, r->handle);
        if (test_one(r, t->started.at[i]) == UCS_INPROGRESS) {
            gw_ucx.ucp_request_free(r->handle);
            released = false;
        }
        ended(t->started.at[i], GW_OK, context);
    }
    g->mesh->started -= t->started.count;
    t->started.count = 0;
    pthread_mutex_unlock(&g->mesh->lock);
    return released;
}

static void notify(gw_transport *t, int to, int tag, const void *data, size_t bytes)
{
    group *g = (group *)t;

    pthread_mutex_lock(&g->mesh->lock);
    for (int peer = 0; peer < t->size; peer++)
        if (to == GW_ANY_PEER ? peer != t->rank : peer == to)
            gw_mesh_post(g->mesh, g->members[peer], tag_of(g, t->rank, tag), data, bytes);
    pthread_mutex_unlock(&g->mesh->lock);
}

/* Part of a small message may still be on its way. If its sender has frozen, UCX keeps `room`. */
static bool finish_receive(gw_mesh *mesh, ucp_tag_message_h match, gw_message *m)
{
    const double end = gw_now() + FROZEN_SECONDS;
    void *room = gw_zeroed(m->bytes, 1);
    if (room == NULL)
        return false;
    request r = request_of(
        gw_ucx.ucp_tag_msg_recv_nbx(mesh->worker, room, m->bytes, match, &ALWAYS_A_REQUEST));

    while (test_one(&r, m) == UCS_INPROGRESS && gw_now() < end)
        gw_mesh_progress(mesh);
    if (r.status == UCS_OK)
        memcpy(m->data, room, m->bytes);
    (r.status == UCS_INPROGRESS ? gw_abandon : free)(room);
    return r.status == UCS_OK;
}

static bool try_receive(gw_transport *t, gw_message *m)
{
    group *g = (group *)t;
    ucp_tag_recv_info_t from;

    pthread_mutex_lock(&g->mesh->lock);
    gw_mesh_progress(g->mesh);
    ucp_tag_message_h match =
        gw_ucx.ucp_tag_probe_nb(g->mesh->worker, tag_of(g, m->peer, m->tag),
                                m->peer == GW_ANY_PEER ? ~SENDER : WHOLE, true, &from);
    const bool found = match != NULL && finish_receive(g->mesh, match, m);
    pthread_mutex_unlock(&g->mesh->lock);
    if (found)
        m->peer = (int)((from.sender_tag & SENDER) >> TAG_BITS);
    return found;
}

static bool has_unreceived(gw_transport *t)
{
    group *g = (group *)t;
    ucp_tag_recv_info_t from;

    pthread_mutex_lock(&g->mesh->lock);
    gw_mesh_progress(g->mesh);
    const bool found = gw_ucx.ucp_tag_probe_nb(g->mesh->worker, tag_of(g, 0, 0),
                                               WHOLE << GROUP_SHIFT, false, &from) != NULL;
    pthread_mutex_unlock(&g->mesh->lock);
    return found;
}

static int lost_peer(gw_transport *t)
{
    group *g = (group *)t;
    int lost = -1;

    pthread_mutex_lock(&g->mesh->lock);
    for (int rank = 0; rank < t->size; rank++) {
        const gw_peer *peer = peer_of(g, rank);
        /* The first to go has made the others give up. */
        if (gw_peer_is_lost(peer) && (lost < 0 || peer->broken_at < peer_of(g, lost)->broken_at))
            lost = rank;
    }
    pthread_mutex_unlock(&g->mesh->lock);
    return lost;
}

/* Groups */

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
    group *g = (group *)t;

    GW_TRY(
        open_group(g->mesh, gw_hash_number(g->key, ++g->splits), ranks, count, g->members, part));
    g->mesh->references++;
    return GW_OK;
}

static void close_group(gw_transport *t, bool drained)
{
    group *g = (group *)t;

    gw_mesh_release(g->mesh, drained);
    free(t->started.at);
    free(g->requests.at);
    free(g);
}

/* Of `ranks` among `members`, or without them of the whole mesh. */
static gw_status open_group(gw_mesh *mesh, uint64_t key, const int *ranks, int count,
                            const int *members, gw_transport **made)
{
    static const gw_transport_ops ops = {
        check,  connect_ranks, takes_gpu_memory, start,     test,           cancel,
        notify, try_receive,   has_unreceived,   lost_peer, .split = split, .close = close_group};
    group *g = malloc(sizeof *g + (size_t)count * sizeof(int));
    if (g == NULL)
        return gw_fail_memory("an engine");

    *g = (group){{&ops, .id = GW_TRANSPORT_UCX, .size = count, .last_tag = (1 << TAG_BITS) - 1,
                  .concurrent = true, .small_bytes = GW_MOST_SMALL_BYTES},
                 mesh,
                 key};
    for (int rank = 0; rank < count; rank++) {
        g->members[rank] = ranks != NULL ? members[ranks[rank]] : rank;
        if (g->members[rank] == mesh->rank)
            g->base.rank = rank;
    }
    *made = &g->base;
    return GW_OK;
}

gw_status gw_ucx_open(const gw_rendezvous *at, double timeout, gw_transport **transport)
{
    gw_mesh *mesh = NULL;

    GW_TRY(gw_meet(at, timeout, &mesh));
    const gw_status status = open_group(mesh, gw_hash(0, &mesh->key, sizeof mesh->key), NULL,
                                        mesh->size, NULL, transport);
    if (status != GW_OK)
        gw_mesh_release(mesh, false);
    return status;
}
