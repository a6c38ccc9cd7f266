#include "preload/engines.h"

#include "collectives/engine.h"
#include "preload/arrival.h"
#include "runtime/starpu/session.h"
#include "transport/mpi/mpi_transport.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* Each holds a descriptor, shared memory and one of MPI's communicators, which are all scarce. */
enum {
    MOST_ENGINES = 64
};

#ifdef OPEN_MPI
static const bool IS_OPEN_MPI = true;
#else
static const bool IS_OPEN_MPI = false;
#endif

/* The least of the reasons, so any other wins the vote. */
static const gw_reason NO_OBJECTION = GW_PASSED_SMALL;

/* A communicator's attribute. */
typedef struct entry {
    gw_engine *engine;
    MPI_Comm copy;    /* the engine's own, which ends with it */
    gw_reason reason; /* why there is no engine */
    uint64_t id;      /* the same on its ranks, and unique in the job */
    struct entry *next;
} entry;

static const gw_run_settings *settings;
static bool has_starpu;
static atomic_bool may_have_idup;
static atomic_int engines;

static pthread_once_t once = PTHREAD_ONCE_INIT;
static int key = MPI_KEYVAL_INVALID;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static entry *entries; /* in the order of their ids */
static bool holds_session;

void gw_engines_start(const gw_run_settings *flags, bool program_has_starpu)
{
    settings = flags;
    has_starpu = program_has_starpu;
    /* Programs call MPI from other threads than they have promised, and it serves them. */
    gw_mpi_allow_any_thread();
}

/* The list */

static void attach(MPI_Comm comm, entry *e)
{
    entry **link = &entries;

    pthread_mutex_lock(&lock);
    while (*link != NULL && (*link)->id < e->id)
        link = &(*link)->next;
    e->next = *link;
    *link = e;
    engines += e->engine != NULL;
    /* Else a program with short-lived communicators would start StarPU for each. */
    if (e->engine != NULL && !holds_session)
        holds_session = gw_session_join(NULL, false) == GW_OK;
    pthread_mutex_unlock(&lock);
    PMPI_Comm_set_attr(comm, key, e);
}

static void end_engine(entry *e)
{
    const bool had_failed = e->engine != NULL && gw_engine_status(e->engine) != GW_OK;

    if (gw_engine_drop(e->engine) != GW_OK && !had_failed)
        fprintf(stderr, "gradweave: %s\n", gw_last_error());
    engines -= e->engine != NULL;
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

static gw_reason own_objection(void)
{
    /* A program may pause or restart a StarPU of its own at any time. */
    return has_starpu                ? GW_PASSED_STARPU
           : may_have_idup           ? GW_PASSED_IDUP
           : engines >= MOST_ENGINES ? GW_PASSED_TOO_MANY
                                     : NO_OBJECTION;
}

/* Sets the id and the reason. */
static gw_status vote(MPI_Comm comm, entry *e)
{
    static atomic_int_fast64_t made;
    const int64_t size = (int64_t)settings->min_size;
    int rank, ranks;

    PMPI_Comm_rank(MPI_COMM_WORLD, &rank);
    PMPI_Comm_size(MPI_COMM_WORLD, &ranks);
    int64_t values[GW_ARRIVAL_VALUES] = {made++ * ranks + rank, own_objection(), size, -size};
    GW_TRY(gw_meet_ranks(comm, settings->timeout, values));
    if (values[2] != -values[3])
        return gw_fail(GW_ERR_MISMATCH,
                       "the ranks differ in --min-size, from %" PRId64 " to %" PRId64, -values[3],
                       values[2]);
    e->id = (uint64_t)values[0];
    e->reason = (gw_reason)values[1];
    return GW_OK;
}

/* A duplicate would run the program's attribute callbacks. False if MPI has no more. */
static bool make_private_copy(MPI_Comm comm, MPI_Comm *copy)
{
    MPI_Errhandler programs;

    PMPI_Comm_get_errhandler(comm, &programs);
    PMPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    const int result = PMPI_Comm_split(comm, 0, 0, copy);
    PMPI_Comm_set_errhandler(comm, programs);
    PMPI_Errhandler_free(&programs);
    return result == MPI_SUCCESS;
}

/* Collective. Gives the entry an engine, or the reason why it has none. */
static gw_status open_engine(MPI_Comm comm, entry *e)
{
    gw_transport *transport = NULL;
    int is_inter = 0, ranks = 0;

    PMPI_Comm_test_inter(comm, &is_inter);
    PMPI_Comm_size(comm, &ranks);
    e->reason = is_inter || !is_within_world(comm) ? GW_PASSED_COMMUNICATOR : GW_PASSED_ONE_RANK;
    if (e->reason == GW_PASSED_COMMUNICATOR || ranks == 1)
        return GW_OK;

    e->reason = GW_PASSED_REFUSED;
    GW_TRY(vote(comm, e));
    if (e->reason == NO_OBJECTION && !make_private_copy(comm, &e->copy))
        e->reason = GW_PASSED_TOO_MANY;
    if (e->reason != NO_OBJECTION)
        return GW_OK;

    e->reason = GW_PASSED_REFUSED;
    /* The peers would not hear of this failure, so it is no refusal. */
    if (gw_mpi_adopt(e->copy, gw_progress_stop, &transport) != GW_OK)
        return GW_ERR_MPI;
    GW_TRY(gw_engine_open(transport, GW_OK, settings->engine.chars, &e->engine));
    /* A codec's random numbers follow this count, and should not repeat another engine's. */
    e->engine->calls = e->id << 32;
    return GW_OK;
}

/* The program's calls */

static void make_key(void)
{
    PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, delete_entry, &key, NULL);
}

/* Gives the communicator's entry. A new one is blank, and must be attached. */
static gw_status look_up(MPI_Comm comm, entry **e, int *found)
{
    pthread_once(&once, make_key);
    if (PMPI_Comm_get_attr(comm, key, e, found) != MPI_SUCCESS)
        return gw_fail(GW_ERR_MPI, "the communicator is invalid");
    if (!*found && (*e = calloc(1, sizeof **e)) == NULL)
        return gw_fail(GW_ERR_MPI, "there is no memory for an engine");
    return GW_OK;
}

/*
 * While a duplication is pending, Open MPI makes no other communicator, and mixes its messages up
 * with those of nonblocking collectives on `comm`, such as the vote. Only the program sees it end.
 * All ranks of `comm` start it before the same allreduce, so they agree without a vote.
 */
void gw_engines_note_idup(MPI_Comm comm)
{
    entry *e = NULL;
    int found = 0;

    if (!IS_OPEN_MPI)
        return;
    may_have_idup = true;
    if (look_up(comm, &e, &found) == GW_OK && !found) {
        e->reason = own_objection();
        attach(comm, e);
    }
}

gw_status gw_engines_enter(MPI_Comm comm, gw_engine **engine, gw_reason *reason)
{
    gw_status status = GW_OK;
    entry *e = NULL;
    int found = 0;

    GW_TRY(look_up(comm, &e, &found));
    if (!found) {
        status = open_engine(comm, e);
        attach(comm, e);
    } else if (e->engine != NULL && !e->engine->comm->failed) {
        /* Not on `comm`, where a duplication may be pending. */
        status = gw_await_ranks(e->copy, settings->timeout);
        if (status != GW_OK)
            gw_comm_abort(e->engine->comm, status);
    }
    *engine = e->engine;
    *reason = e->reason;
    return status;
}
