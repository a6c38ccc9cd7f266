#include "transport/ucx/mesh.h"

#include "base/clock.h"
#include "base/text.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* For a broken peer's last words, which may come by another connection or through a third rank. */
static const double LAST_WORDS_SECONDS = 0.5;
/* Closing a socket that has unread data loses its unsent data, so a rank awaits the goodbyes. */
static const double GOODBYE_SECONDS = 10;

enum {
    GREETING_ID = 1,
    MOST_TURNS = 16, /* in each, UCX moves one segment of a connection */
    NAP_MICROSECONDS = 200
};

typedef struct greeting {
    gw_job_key key;
    int rank;
    gw_greeting kind;
    gw_ends ends;
} greeting;

/* Peers */

void gw_peer_break(gw_peer *peer)
{
    if (peer->broken_at == 0)
        peer->broken_at = gw_now();
}

bool gw_peer_is_lost(const gw_peer *peer)
{
    return peer->broken_at != 0 && peer->heard != GW_GOODBYE &&
           gw_now() - peer->broken_at > LAST_WORDS_SECONDS;
}

static void note_break(void *peer, ucp_ep_h endpoint, ucs_status_t status)
{
    (void)endpoint, (void)status;
    gw_peer_break(peer);
}

bool gw_mesh_progress(gw_mesh *mesh)
{
    int turns = 0;

    while (turns < MOST_TURNS && gw_ucx.ucp_worker_progress(mesh->worker) > 0)
        turns++;
    return turns > 0;
}

bool gw_mesh_is_flushed(gw_mesh *mesh)
{
    if (mesh->flush != NULL && gw_ucx.ucp_request_check_status(mesh->flush) == UCS_INPROGRESS)
        return false;
    /* One that has ended says nothing of later sends. */
    if (mesh->flush != NULL)
        gw_ucx.ucp_request_free(mesh->flush);
    void *request = gw_ucx.ucp_worker_flush_nbx(mesh->worker, &(ucp_request_param_t){0});
    mesh->flush = UCS_PTR_IS_PTR(request) ? request : NULL;
    return mesh->flush == NULL;
}

/* A peer that is lost before it has said `kind`, or else the first that has not yet, or -1. */
static int find_silent(const gw_mesh *mesh, gw_greeting kind)
{
    int silent = -1;

    for (int peer = mesh->size - 1; peer >= 0; peer--) {
        if (mesh->peers[peer].heard < kind && gw_peer_is_lost(&mesh->peers[peer]))
            return peer;
        silent = mesh->peers[peer].heard < kind ? peer : silent;
    }
    return silent;
}

/* Waits until all have said `kind` and this rank has sent all, or one is lost. False at the limit.
 */
static bool await(gw_mesh *mesh, gw_greeting kind, double seconds)
{
    for (const double end = gw_now() + seconds; gw_now() < end;) {
        const bool moved = gw_mesh_progress(mesh);
        const int silent = find_silent(mesh, kind);
        if (silent < 0 ? mesh->unsent == 0 && gw_mesh_is_flushed(mesh)
                       : gw_peer_is_lost(&mesh->peers[silent]))
            return true;
        if (!moved)
            usleep(NAP_MICROSECONDS);
    }
    return false;
}

/* Messages that nobody waits for */

typedef struct copy {
    gw_mesh *mesh;
    char data[];
} copy;

static void free_copy(void *request, ucs_status_t status, void *context)
{
    (void)status;
    ((copy *)context)->mesh->unsent--;
    free(context);
    if (request != NULL)
        gw_ucx.ucp_request_free(request);
}

/* Without a tag, it is a greeting. */
static void post(gw_mesh *mesh, int peer, const ucp_tag_t *tag, const void *data, size_t bytes)
{
    ucp_ep_h to = mesh->peers[peer].endpoint;
    copy *c = to != NULL && mesh->peers[peer].broken_at == 0 ? malloc(sizeof *c + bytes) : NULL;
    if (c == NULL)
        return;
    const ucp_request_param_t param = {UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA,
                                       .cb.send = free_copy, .user_data = c};

    c->mesh = mesh;
    memcpy(c->data, data, bytes);
    mesh->unsent++;
    void *request = tag != NULL
                        ? gw_ucx.ucp_tag_send_nbx(to, c->data, bytes, *tag, &param)
                        : gw_ucx.ucp_am_send_nbx(to, GREETING_ID, c->data, bytes, NULL, 0, &param);
    if (!UCS_PTR_IS_PTR(request))
        free_copy(NULL, UCS_OK, c);
}

void gw_mesh_post(gw_mesh *mesh, int peer, ucp_tag_t tag, const void *data, size_t bytes)
{
    post(mesh, peer, &tag, data, bytes);
}

static void greet(gw_mesh *mesh, int peer, gw_greeting kind, gw_ends ends)
{
    post(mesh, peer, NULL, &(greeting){mesh->key, mesh->rank, kind, ends}, sizeof(greeting));
}

static ucs_status_t hear_greeting(void *context, const void *header, size_t header_bytes,
                                  void *data, size_t bytes, const ucp_am_recv_param_t *from)
{
    (void)data, (void)bytes, (void)from;
    gw_mesh *mesh = context;
    greeting g = {.rank = -1};

    if (header_bytes == sizeof g)
        memcpy(&g, header, sizeof g);
    if (memcmp(&g.key, &mesh->key, sizeof g.key) != 0 || g.rank < 0 || g.rank >= mesh->size)
        return UCS_OK;

    gw_peer *peer = &mesh->peers[g.rank];
    if (g.kind == GW_HELLO)
        peer->listeners = g.ends;
    if (g.kind != GW_VOUCHED || gw_door_admit(&mesh->door, &g.ends))
        peer->heard = g.kind;
    return UCS_OK;
}

/* Ending */

static void disconnect(gw_mesh *mesh, bool in_order)
{
    const ucp_request_param_t at_once = {UCP_OP_ATTR_FIELD_FLAGS, UCP_EP_CLOSE_FLAG_FORCE};

    for (int peer = 0; in_order && peer < mesh->size; peer++)
        greet(mesh, peer, GW_GOODBYE, (gw_ends){0});
    await(mesh, in_order ? GW_GOODBYE : GW_SILENT, in_order ? GOODBYE_SECONDS : LAST_WORDS_SECONDS);

    for (const gw_peer *p = mesh->peers; p < mesh->peers + mesh->size; p++) {
        void *request = p->endpoint != NULL ? gw_ucx.ucp_ep_close_nbx(p->endpoint, &at_once) : NULL;
        if (UCS_PTR_IS_PTR(request))
            gw_ucx.ucp_request_free(request);
    }
    while (gw_mesh_progress(mesh))
        ;
    if (mesh->flush != NULL)
        gw_ucx.ucp_request_free(mesh->flush);
    if (mesh->address != NULL)
        gw_ucx.ucp_worker_release_address(mesh->worker, mesh->address);
    gw_ucx.ucp_worker_destroy(mesh->worker);
}

static void destroy(gw_mesh *mesh, bool in_order)
{
    if (mesh->worker != NULL)
        disconnect(mesh, in_order);
    if (mesh->context != NULL)
        gw_ucx.ucp_cleanup(mesh->context);
    free(mesh->door.callers.at);
    free(mesh->peers);
    free(mesh);
}

void gw_mesh_release(gw_mesh *mesh, bool in_order)
{
    if (--mesh->references == 0)
        destroy(mesh, in_order);
}

/* Starting */

typedef struct start {
    gw_mesh *mesh;
    const char *interface;
} start;

static gw_status start_context(gw_mesh *mesh, const char *interface)
{
    const ucp_params_t params = {UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_ESTIMATED_NUM_EPS,
                                 UCP_FEATURE_TAG | UCP_FEATURE_AM,
                                 .estimated_num_eps = (size_t)mesh->size};
    const char *devices = getenv("UCX_NET_DEVICES");
    ucp_config_t *config = NULL;
    gw_text what = {0};

    devices = devices != NULL ? devices : interface;
    gw_text_add(&what, "listen on \"%s\"", devices);
    GW_TRY(gw_ucx_check(gw_ucx.ucp_config_read(NULL, NULL, &config),
                        "read the variables GRADWEAVE_UCX_*"));
    ucs_status_t status = gw_ucx.ucp_config_modify(config, "NET_DEVICES", devices);
    if (status == UCS_OK)
        status =
            gw_ucx.ucp_init_version(UCP_API_MAJOR, UCP_API_MINOR, &params, config, &mesh->context);
    gw_ucx.ucp_config_release(config);
    return gw_ucx_check(status, what.chars);
}

static gw_status start_worker(gw_mesh *mesh)
{
    const ucp_worker_params_t params = {UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                        UCS_THREAD_MODE_SERIALIZED};
    const ucp_am_handler_param_t handler = {UCP_AM_HANDLER_PARAM_FIELD_ID |
                                                UCP_AM_HANDLER_PARAM_FIELD_CB |
                                                UCP_AM_HANDLER_PARAM_FIELD_ARG,
                                            GREETING_ID, .cb = hear_greeting, .arg = mesh};
    ucp_worker_attr_t own = {UCP_WORKER_ATTR_FIELD_ADDRESS | UCP_WORKER_ATTR_FIELD_ADDRESS_FLAGS,
                             .address_flags = UCP_WORKER_ADDRESS_FLAG_NET_ONLY};

    GW_TRY(gw_ucx_check(gw_ucx.ucp_worker_create(mesh->context, &params, &mesh->worker), "listen"));
    GW_TRY(gw_ucx_check(gw_ucx.ucp_worker_set_am_recv_handler(mesh->worker, &handler), "listen"));
    GW_TRY(gw_ucx_check(gw_ucx.ucp_worker_query(mesh->worker, &own), "listen"));
    mesh->address = own.address;
    mesh->address_bytes = own.address_length;
    return GW_OK;
}

static gw_status listen_on(void *context)
{
    gw_mesh *mesh = ((start *)context)->mesh;
    gw_sockets earlier = {0};
    gw_status status = gw_sockets_list(&earlier);

    if (status == GW_OK)
        status = start_context(mesh, ((start *)context)->interface);
    if (status == GW_OK)
        status = start_worker(mesh);
    if (status == GW_OK)
        status = gw_door_find(&mesh->door, &earlier, mesh->address, mesh->address_bytes);
    free(earlier.at);
    return status;
}

gw_status gw_mesh_create(const char *interface, gw_job_key key, int rank, int size, double timeout,
                         gw_mesh **mesh)
{
    gw_mesh *made = malloc(sizeof *made);
    if (made == NULL)
        return gw_fail_memory("an engine");

    *made = (gw_mesh){PTHREAD_MUTEX_INITIALIZER,
                      .references = 1,
                      .key = key,
                      .rank = rank,
                      .size = size,
                      .peers = gw_zeroed((size_t)size, sizeof(gw_peer)),
                      .timeout = timeout};
    const gw_status status = made->peers != NULL
                                 ? gw_ucx_enter(listen_on, &(start){made, interface})
                                 : gw_fail_memory("an engine");
    if (status == GW_OK)
        *mesh = made;
    else
        destroy(made, false);
    return status;
}

gw_status gw_mesh_call(gw_mesh *mesh, int peer, const void *address)
{
    gw_peer *p = &mesh->peers[peer];
    const ucp_ep_params_t params = {UCP_EP_PARAM_FIELD_REMOTE_ADDRESS |
                                        UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                                        UCP_EP_PARAM_FIELD_ERR_HANDLER,
                                    address,
                                    UCP_ERR_HANDLING_MODE_PEER,
                                    {note_break, p}};

    GW_TRY(gw_ucx_check(gw_ucx.ucp_ep_create(mesh->worker, &params, &p->endpoint), "connect"));
    greet(mesh, peer, GW_HELLO, mesh->door.listeners);
    return GW_OK;
}

static gw_status hear_all(gw_mesh *mesh, gw_greeting kind, int *silent)
{
    const bool in_time = await(mesh, kind, mesh->timeout);

    if ((*silent = find_silent(mesh, kind)) < 0)
        return GW_OK;
    return in_time ? gw_fail(GW_ERR_NETWORK, "the connection was refused or broken")
                   : gw_fail(GW_ERR_TIMEOUT, "no answer in %g s", mesh->timeout);
}

gw_status gw_mesh_complete(gw_mesh *mesh, int *silent)
{
    gw_sockets own = {0};

    GW_TRY(hear_all(mesh, GW_HELLO, silent));
    const gw_status status = gw_sockets_list(&own);
    for (int peer = 0; status == GW_OK && peer < mesh->size; peer++)
        greet(mesh, peer, GW_VOUCHED, gw_sockets_calling(&own, &mesh->peers[peer].listeners));
    free(own.at);
    GW_TRY(status);
    GW_TRY(hear_all(mesh, GW_VOUCHED, silent));
    return gw_door_close(&mesh->door);
}
