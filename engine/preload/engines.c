#include "preload/engines.h"

#include "collectives/engine.h"
#include "runtime/starpu/session.h"
#include "transport/mpi/mpi_transport.h"

#include <stdio.h>
#include <stdlib.h>

/* A communicator's attribute. */
typedef struct entry {
    gw_engine *engine;
    gw_reason reason; /* why it has none */
    uint64_t id;      /* the same on its ranks, and unique in the job */
    struct entry *next;
} entry;

static const gw_run_settings *settings;
static bool has_starpu;

static pthread_once_t once = PTHREAD_ONCE_INIT;
static int key = MPI_KEYVAL_INVALID;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static entry *entries; /* in the order of their ids */
static bool holds_session;

void gw_engines_start(const gw_run_settings *given, bool program_has_starpu)
{
    settings = given;
    has_starpu = program_has_starpu;
    /* Programs call MPI from other threads than they have promised, and it serves them. */
    gw_mpi_allow_any_thread();
}

/* The list */

static void insert(entry *e)
{
    entry **link = &entries;

    pthread_mutex_lock(&lock);
    while (*link != NULL && (*link)->id < e->id)
        link = &(*link)->next;
    e->next = *link;
    *link = e;
    /* Else a program with short-lived communicators would start StarPU for each. */
    if (e->engine != NULL && !holds_session)
        holds_session = gw_session_join(NULL, false) == GW_OK;
    pthread_mutex_unlock(&lock);
}

static void end_engine(entry *e)
{
    const bool had_failed = e->engine != NULL && gw_engine_status(e->engine) != GW_OK;

    if (gw_engine_drop(e->engine) != GW_OK && !had_failed)
        fprintf(stderr, "gradweave: %s\n", gw_last_error());
    e->engine = NULL;
}

static int delete_entry(MPI_Comm comm, int attribute, void *value, void *context)
{
    (void)comm, (void)attribute, (void)context;
    entry *e = value;
    entry **link = &entries;

    pthread_mutex_lock(&lock);
    while (*link != e)
        link = &(*link)->next;
    *link = e->next;
    pthread_mutex_unlock(&lock);
    end_engine(e);
    free(e);
    return MPI_SUCCESS;
}

/* An engine's end may wait for its peers, so all ranks must take them in one order. */
void gw_engines_finish(void)
{
    for (entry *e = entries; e != NULL; e = e->next)
        end_engine(e);
    if (holds_session)
        gw_session_leave();
    holds_session = false;
}

/* A communicator's first call */

/* Processes that were spawned, or have connected, may not be under `gradweave run`. */
static bool is_within_world(MPI_Comm comm)
{
    MPI_Group own, world, strangers;
    int count = 0;

    PMPI_Comm_group(comm, &own);
    PMPI_Comm_group(MPI_COMM_WORLD, &world);
    PMPI_Group_difference(own, world, &strangers);
    PMPI_Group_size(strangers, &count);
    if (strangers != MPI_GROUP_EMPTY)
        PMPI_Group_free(&strangers);
    PMPI_Group_free(&world);
    PMPI_Group_free(&own);
    return count == 0;
}

static gw_status agree_on_id(entry *e)
{
    static atomic_uint_fast64_t made;
    gw_signature signature = gw_signature_make("gradweave run", NULL);
    int rank, ranks;

    PMPI_Comm_rank(MPI_COMM_WORLD, &rank);
    PMPI_Comm_size(MPI_COMM_WORLD, &ranks);
    e->id = made++ * (uint64_t)ranks + (uint64_t)rank;
    gw_signature_add_number(&signature, "--min-size", settings->min_size);
    GW_TRY(gw_negotiate(e->engine->comm, GW_OK, &signature, e->engine->comm->timeout, &e->id));
    /* A codec's random numbers follow this count, and should not repeat another engine's. */
    e->engine->calls = e->id << 32;
    return GW_OK;
}

static gw_status open_engine(MPI_Comm comm, entry *e)
{
    MPI_Comm own = MPI_COMM_NULL;
    int is_inter = 0, ranks = 0, willing = 0;

    PMPI_Comm_test_inter(comm, &is_inter);
    PMPI_Comm_size(comm, &ranks);
    e->reason = is_inter || !is_within_world(comm) ? GW_PASSED_COMMUNICATOR : GW_PASSED_ONE_RANK;
    if (e->reason == GW_PASSED_COMMUNICATOR || ranks == 1)
        return GW_OK;

    /*
     * A duplicate would run the program's attribute callbacks. The split is also a vote: a program
     * may pause or restart a StarPU of its own at any time, so its ranks cannot be served.
     */
    if (PMPI_Comm_split(comm, has_starpu, 0, &own) != MPI_SUCCESS)
        return gw_fail(GW_ERR_MPI, "MPI has no communicator left for an engine");
    PMPI_Comm_set_errhandler(own, MPI_ERRORS_RETURN);
    PMPI_Comm_size(own, &willing);
    const bool serves = !has_starpu && willing == ranks;
    const gw_status status =
        serves ? gw_engine_create(own, settings->engine.chars, &e->engine) : GW_OK;
    PMPI_Comm_free(&own);
    e->reason = serves ? GW_PASSED_REFUSED : GW_PASSED_STARPU;
    return e->engine != NULL ? agree_on_id(e) : status;
}

static void make_key(void)
{
    PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, delete_entry, &key, NULL);
}

gw_status gw_engines_find(MPI_Comm comm, gw_engine **engine, gw_reason *reason)
{
    gw_status status = GW_OK;
    entry *e = NULL;
    int found = 0;

    pthread_once(&once, make_key);
    if (PMPI_Comm_get_attr(comm, key, &e, &found) != MPI_SUCCESS)
        return gw_fail(GW_ERR_MPI, "the communicator is invalid");
    if (!found) {
        if ((e = calloc(1, sizeof *e)) == NULL)
            return gw_fail(GW_ERR_MPI, "there is no memory for an engine");
        status = open_engine(comm, e);
        insert(e);
        PMPI_Comm_set_attr(comm, key, e);
    }
    *engine = e->engine;
    *reason = e->reason;
    return status;
}
