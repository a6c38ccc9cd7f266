#include "transport/mpi/mpi_transport.h"

#include "base/clock.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

typedef struct endpoint {
    gw_transport base;
    MPI_Comm mpi; /* MPI writes it whenever the duplication ends */
    MPI_Request connecting;
    /* By started message. Only their room is used. */
    GW_ARRAY(MPI_Request) requests;
    GW_ARRAY(int) indices;
    GW_ARRAY(MPI_Status) statuses;
} endpoint;

static const double FROZEN_SECONDS = 30;

static void (*_Atomic stop_threads_at_end)(void); /* NULL until the first transport */

/* An extension of Open MPI's and MPICH's. */
extern int MPIX_Query_cuda_support(void) __attribute__((weak, visibility("default")));

static gw_status open_endpoint(MPI_Comm like, gw_transport **made);

/* The process's MPI */

static bool has_ended(void)
{
    int finalized = 0;
    MPI_Finalized(&finalized);
    return finalized;
}

static bool any_thread;

void gw_mpi_allow_any_thread(void)
{
    any_thread = true;
}

gw_status gw_mpi_check(void)
{
    int flag = 0;
    int level = MPI_THREAD_SINGLE;

    MPI_Initialized(&flag);
    if (!flag)
        return gw_fail(GW_ERR_STATE, "MPI is not initialized; call MPI_Init first");
    if (has_ended())
        return gw_fail(GW_ERR_STATE, "MPI has been finalized; destroy engines before MPI_Finalize");
    MPI_Query_thread(&level);
    MPI_Is_thread_main(&flag);
    if (level <= MPI_THREAD_FUNNELED && !flag && !any_thread)
        return gw_fail(GW_ERR_STATE, "only MPI's main thread may call this; to use others, ask "
                                     "MPI_Init_thread for MPI_THREAD_MULTIPLE");
    return GW_OK;
}

static gw_status status_of(int result, const char *call)
{
    if (result == MPI_SUCCESS)
        return GW_OK;
    char text[MPI_MAX_ERROR_STRING] = "";
    MPI_Error_string(result, text, &(int){0});
    return gw_fail(GW_ERR_MPI, "%s failed: %s", call, text);
}

/* The number of tasks, as the innermost launcher announces it: Open MPI, MPICH or Slurm. */
static long announced_tasks(const char **variable)
{
    static const char *const names[] = {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"};

    for (size_t i = 0; i < GW_LENGTH(names); i++) {
        const char *value = getenv(*variable = names[i]);
        if (value != NULL && value[0] != '\0')
            return strtol(value, NULL, 10);
    }
    return 1;
}

gw_status gw_mpi_check_world(MPI_Comm mpi)
{
    /* Once a task has said so, it may make engines on other communicators of its own. */
    static atomic_bool independent;
    const char *variable = NULL;
    const long tasks = announced_tasks(&variable);
    int ranks = 0;

    if (mpi == MPI_COMM_SELF)
        independent = true;
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (tasks <= 1 || ranks > 1 || (independent && mpi != MPI_COMM_WORLD))
        return GW_OK;
    return gw_fail(GW_ERR_STATE,
                   "this job has %ld processes (%s), but MPI's world has 1, so each would work "
                   "alone. Start it with `srun --mpi=pmix`, another plugin of `srun --mpi=list` "
                   "that your MPI has, or that MPI's own `mpirun`. For tasks that are meant to be "
                   "independent, pass MPI_COMM_SELF",
                   tasks, variable);
}

/* MPI_Finalize() begins by deleting the attributes of MPI_COMM_SELF, which calls this. */
static int before_end(MPI_Comm self, int key, void *value, void *context)
{
    (void)self, (void)key, (void)value, (void)context;
    stop_threads_at_end();
    return MPI_SUCCESS;
}

/* The attribute stays: a transport may close in such a callback, when none may be deleted. */
static void watch_for_end(void (*stop_threads)(void))
{
    int key = MPI_KEYVAL_INVALID;

    if (atomic_exchange(&stop_threads_at_end, stop_threads) != NULL)
        return;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, before_end, &key, NULL);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
    MPI_Comm_free_keyval(&key);
}

/* Requests */

/*
 * MPICH gives the errors of MPI_Testsome() to the handler of MPI_COMM_WORLD or MPI_COMM_SELF, which
 * is the application's, and aborts by default. MPI_Test() gives them to the request's communicator,
 * but in MPICH 4.0 over UCX only a persistent request has one. Sends end without errors there.
 */
#ifdef MPICH_VERSION
static const bool IS_MPICH = true;
#else
static const bool IS_MPICH = false;
#endif

static gw_status post(const gw_message *m, MPI_Comm mpi, MPI_Request *request)
{
    const int bytes = (int)m->bytes;

    if (m->is_send)
        return status_of(MPI_Isend(m->data, bytes, MPI_BYTE, m->peer, m->tag, mpi, request),
                         "MPI_Isend");
    if (!IS_MPICH)
        return status_of(MPI_Irecv(m->data, bytes, MPI_BYTE, m->peer, m->tag, mpi, request),
                         "MPI_Irecv");
    GW_TRY(status_of(MPI_Recv_init(m->data, bytes, MPI_BYTE, m->peer, m->tag, mpi, request),
                     "MPI_Recv_init"));
    return status_of(MPI_Start(request), "MPI_Start");
}

static void release(MPI_Request *request)
{
    if (*request != MPI_REQUEST_NULL)
        MPI_Request_free(request);
}

/* As MPI_Testsome(), on the started messages. */
static int test_some(endpoint *e, int *count)
{
    const int started = (int)e->base.started.count;

    if (!IS_MPICH)
        return MPI_Testsome(started, e->requests.at, count, e->indices.at, e->statuses.at);
    *count = 0;
    for (int i = 0, done = 0; i < started; i++, done = 0) {
        MPI_Status *status = &e->statuses.at[*count];
        status->MPI_ERROR = MPI_Test(&e->requests.at[i], &done, status);
        if (done) {
            release(&e->requests.at[i]);
            e->indices.at[(*count)++] = i;
        } else if (status->MPI_ERROR != MPI_SUCCESS && *count == 0) {
            return status->MPI_ERROR;
        }
    }
    return MPI_ERR_IN_STATUS;
}

/* Messages */

static gw_status start(gw_transport *t, gw_message *m)
{
    endpoint *e = (endpoint *)t;
    const size_t count = t->started.count;
    void *previous = NULL;

    if (has_ended())
        return gw_mpi_check();
    if (!gw_array_reserve(&t->started, 1) || !gw_array_reserve(&e->requests, count + 1) ||
        !gw_array_reserve(&e->indices, count + 1) || !gw_array_reserve(&e->statuses, count + 1))
        return gw_fail_memory("the list of transfers");

    /* A CUDA-aware MPI works in the thread's context, and a progress thread starts with none. */
    gw_status status = m->space != NULL ? m->space->enter(m->space->gpu, &previous) : GW_OK;
    if (status == GW_OK)
        status = post(m, e->mpi, &e->requests.at[count]);
    if (m->space != NULL)
        m->space->leave(previous);
    if (status == GW_OK)
        t->started.at[t->started.count++] = m;
    return status;
}

/* MPI may need a GPU's context to advance a message that another thread has started. */
static const gw_address_space *enter_any_space(const gw_transport *t, void **previous)
{
    for (size_t i = 0; i < t->started.count; i++) {
        const gw_address_space *space = t->started.at[i]->space;
        if (space != NULL) {
            space->enter(space->gpu, previous);
            return space;
        }
    }
    return NULL;
}

static gw_status test(gw_transport *t, gw_message_fn ended, void *context)
{
    endpoint *e = (endpoint *)t;
    void *previous = NULL;
    int count = 0;

    if (has_ended())
        return GW_OK;
    const gw_address_space *space = enter_any_space(t, &previous);
    const int result = test_some(e, &count);
    if (space != NULL)
        space->leave(previous);
    if (result != MPI_ERR_IN_STATUS && (result != MPI_SUCCESS || count <= 0))
        return status_of(result, "a test of the transfers");

    for (int i = 0; i < count; i++) {
        gw_message *m = t->started.at[e->indices.at[i]];
        const int error = result == MPI_SUCCESS ? result : e->statuses.at[i].MPI_ERROR;
        int bytes = 0;
        if (!m->is_send && MPI_Get_count(&e->statuses.at[i], MPI_BYTE, &bytes) == MPI_SUCCESS)
            m->bytes = (size_t)bytes;
        t->started.at[e->indices.at[i]] = NULL;
        ended(m, status_of(error, "a transfer"), context);
    }
    size_t left = 0;
    for (size_t i = 0; i < t->started.count; i++) {
        t->started.at[left] = t->started.at[i];
        e->requests.at[left] = e->requests.at[i];
        left += t->started.at[i] != NULL;
    }
    t->started.count = left;
    return GW_OK;
}

static bool cancel(gw_transport *t, gw_message_fn ended, void *context)
{
    void *previous = NULL;
    const gw_address_space *space = enter_any_space(t, &previous);
    bool released = true;

    for (size_t i = 0; i < t->started.count; i++) {
        MPI_Request *request = &((endpoint *)t)->requests.at[i];
        int done = has_ended();
        /* A send cannot be cancelled, nor a receive that has begun. */
        if (!done && !t->started.at[i]->is_send)
            MPI_Cancel(request);
        if (!done)
            MPI_Test(request, &done, MPI_STATUS_IGNORE);
        if (!has_ended())
            release(request);
        released &= done;
        ended(t->started.at[i], GW_OK, context);
    }
    if (space != NULL)
        space->leave(previous);
    t->started.count = 0;
    return released;
}

static bool can_send(const endpoint *e)
{
    return e->connecting == MPI_REQUEST_NULL && !has_ended();
}

static void notify(gw_transport *t, int to, int tag, const void *data, size_t bytes)
{
    const endpoint *e = (const endpoint *)t;
    void *copy = can_send(e) ? malloc(bytes) : NULL;
    MPI_Request request;

    if (copy == NULL)
        return;
    memcpy(copy, data, bytes);
    for (int peer = 0; peer < t->size; peer++)
        if ((to == GW_ANY_PEER ? peer != t->rank : peer == to) &&
            MPI_Isend(copy, (int)bytes, MPI_BYTE, peer, tag, e->mpi, &request) == MPI_SUCCESS)
            MPI_Request_free(&request);
    gw_abandon(copy);
}

/* MPI may need the sender even for a small message. If that has frozen, MPI keeps `room`. */
static bool finish_receive(MPI_Message *match, void *room, size_t bytes, MPI_Status *from)
{
    const double end = gw_now() + FROZEN_SECONDS;
    MPI_Request request = MPI_REQUEST_NULL;
    int result = MPI_Imrecv(room, (int)bytes, MPI_BYTE, match, &request);
    int done = 0;

    while (result == MPI_SUCCESS && !done && gw_now() < end)
        result = MPI_Test(&request, &done, from);
    return result == MPI_SUCCESS && done;
}

static bool try_receive(gw_transport *t, gw_message *m)
{
    const endpoint *e = (const endpoint *)t;
    const int source = m->peer == GW_ANY_PEER ? MPI_ANY_SOURCE : m->peer;
    MPI_Message match;
    MPI_Status from;
    int found = 0;
    int bytes = 0;

    if (can_send(e))
        MPI_Iprobe(source, m->tag, e->mpi, &found, MPI_STATUS_IGNORE);
    void *room = found ? malloc(m->bytes) : NULL;
    if (room == NULL)
        return false;
    MPI_Improbe(source, m->tag, e->mpi, &found, &match, &from);
    if (!found || !finish_receive(&match, room, m->bytes, &from)) {
        (found ? gw_abandon : free)(room);
        return false;
    }
    MPI_Get_count(&from, MPI_BYTE, &bytes);
    memcpy(m->data, room, m->bytes = (size_t)bytes);
    m->peer = from.MPI_SOURCE;
    free(room);
    return true;
}

static bool has_unreceived(gw_transport *t)
{
    const endpoint *e = (const endpoint *)t;
    int found = 0;

    if (can_send(e))
        MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, e->mpi, &found, MPI_STATUS_IGNORE);
    return found;
}

/* Groups */

/* A yes tells how MPI was built. The network layer that it has chosen may still take no GPU's
 * memory. */
static bool takes_gpu_memory(bool guess)
{
    return MPIX_Query_cuda_support != NULL ? MPIX_Query_cuda_support() == 1 : guess;
}

static gw_status connect_ranks(gw_transport *t, bool *connected)
{
    endpoint *e = (endpoint *)t;
    int done = 0;
    const int result = MPI_Test(&e->connecting, &done, MPI_STATUS_IGNORE);

    *connected = result == MPI_SUCCESS && done;
    if (*connected)
        MPI_Comm_set_errhandler(e->mpi, MPI_ERRORS_RETURN);
    return status_of(result, "MPI_Comm_idup");
}

static void close_endpoint(gw_transport *t, bool drained)
{
    endpoint *e = (endpoint *)t;

    /* Stray messages would reach the next communicator that took this one's place. */
    if (drained && can_send(e))
        MPI_Comm_free(&e->mpi);
    free(t->started.at);
    free(e->requests.at);
    free(e->indices.at);
    free(e->statuses.at);
    (e->connecting == MPI_REQUEST_NULL ? free : gw_abandon)(e);
}

static gw_status split(gw_transport *t, const int *ranks, int count, gw_transport **part)
{
    MPI_Comm mpi = MPI_COMM_NULL;
    int place = 0;

    while (place < count && ranks[place] != t->rank)
        place++;
    GW_TRY(
        status_of(MPI_Comm_split(((endpoint *)t)->mpi, ranks[0], place, &mpi), "MPI_Comm_split"));
    return open_endpoint(mpi, part);
}

static gw_status open_endpoint(MPI_Comm like, gw_transport **made)
{
    static const gw_transport_ops ops = {gw_mpi_check,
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
    endpoint *e = malloc(sizeof *e);
    const int *last_tag = NULL;
    int found = 0;
    int level = MPI_THREAD_SINGLE;
    if (e == NULL)
        return gw_fail_memory("an engine");

    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, &last_tag, &found);
    MPI_Query_thread(&level);
    *e = (endpoint){{&ops, .last_tag = found ? *last_tag : 32767,
                     .concurrent = level == MPI_THREAD_MULTIPLE,
                     .funneled = level <= MPI_THREAD_FUNNELED, .small_bytes = GW_MOST_SMALL_BYTES,
                     .id = GW_TRANSPORT_MPI},
                    like,
                    MPI_REQUEST_NULL};
    MPI_Comm_rank(like, &e->base.rank);
    MPI_Comm_size(like, &e->base.size);
    *made = &e->base;
    return GW_OK;
}

gw_status gw_mpi_adopt(MPI_Comm mpi, void (*stop_threads)(void), gw_transport **transport)
{
    watch_for_end(stop_threads);
    return open_endpoint(mpi, transport);
}

gw_status gw_mpi_open(MPI_Comm mpi, void (*stop_threads)(void), gw_transport **transport)
{
    int is_inter = 0;

    GW_TRY(gw_mpi_check());
    if (mpi == MPI_COMM_NULL)
        return gw_fail(GW_ERR_ARGUMENT, "the communicator is MPI_COMM_NULL");
    GW_TRY(status_of(MPI_Comm_test_inter(mpi, &is_inter), "MPI_Comm_test_inter"));
    if (is_inter)
        return gw_fail(GW_ERR_ARGUMENT, "the communicator is an inter-communicator");
    GW_TRY(gw_mpi_adopt(mpi, stop_threads, transport));

    endpoint *e = (endpoint *)*transport;
    /* The blocking duplication would have no timeout. */
    const gw_status status =
        status_of(MPI_Comm_idup(mpi, &e->mpi, &e->connecting), "MPI_Comm_idup");
    if (status != GW_OK)
        close_endpoint(&e->base, false);
    return status;
}
