#include "comm/joining.h"

#include "comm/vote.h"
#include "runtime/progress.h"
#include "runtime/starpu/placement.h"
#include "topology/topology.h"

#include <stdlib.h>

typedef struct joining {
    gw_comm *comm;
    MPI_Request request;
    int result;
} joining;

typedef struct gathering {
    gw_survey survey;
    gw_census census;
    int *counts, *offsets; /* by rank: the bytes of census.machines that it sends */
} gathering;

static bool has_joined(void *context)
{
    joining *j = context;
    int done = 0;

    if (j->result == MPI_SUCCESS)
        j->result = MPI_Test(&j->request, &done, MPI_STATUS_IGNORE);
    return done || j->result != MPI_SUCCESS || j->comm->failed;
}

static void describe_joining(void *context, gw_text *text)
{
    (void)context;
    gw_text_add(text, "gw_engine_create, which not every rank has called");
}

/* MPI's blocking collectives have no timeout, so set-up uses the others. */
static gw_status await(joining *j, const char *call)
{
    gw_comm *comm = j->comm;

    gw_wait(&(gw_waiting){comm, comm->timeout, has_joined, describe_joining, j});
    if (j->result != MPI_SUCCESS)
        gw_comm_fail(comm, gw_mpi_status(j->result, call), false);
    comm->pinned = comm->failed;
    return gw_error_raise(&comm->failure);
}

/* NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): await() completes the requests. */
gw_status gw_comm_connect(gw_comm *comm, MPI_Comm mpi)
{
    /* Its own allocation: MPI writes the handle whenever the duplication ends. */
    MPI_Comm *copy = malloc(sizeof(MPI_Comm));
    joining j = {.comm = comm};
    if (copy == NULL)
        return gw_fail_memory("an engine");

    j.result = MPI_Comm_idup(mpi, copy, &j.request);
    const gw_status status = await(&j, "MPI_Comm_idup");
    if (status == GW_OK) {
        comm->mpi = *copy;
        MPI_Comm_set_errhandler(comm->mpi, MPI_ERRORS_RETURN);
    }
    gw_comm_dispose(comm, copy);
    return status;
}

static gw_status gather_sites(gw_comm *comm, gathering *g)
{
    joining j = {.comm = comm};

    g->census.sites[comm->rank] = g->survey.site;
    j.result = MPI_Iallgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, g->census.sites, sizeof(gw_site),
                              MPI_BYTE, comm->mpi, &j.request);
    return await(&j, "MPI_Iallgather");
}

static gw_status gather_machines(gw_comm *comm, gathering *g)
{
    joining j = {.comm = comm};

    g->census.machines[g->census.kind_of[comm->rank]] = g->survey.machine;
    j.result = MPI_Iallgatherv(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, g->census.machines, g->counts,
                               g->offsets, MPI_BYTE, comm->mpi, &j.request);
    return await(&j, "MPI_Iallgatherv");
}
/* NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker) */

/* A machine is large and a cluster has few kinds, so only the lowest rank of a kind sends it. */
static gw_status choose_senders(gathering *g)
{
    gw_census *census = &g->census;

    for (int rank = 0; rank < census->ranks; rank++) {
        int first = 0;
        while (census->sites[first].machine != census->sites[rank].machine)
            first++;
        census->kind_of[rank] = first < rank ? census->kind_of[first] : census->kinds++;
        g->counts[rank] = first < rank ? 0 : (int)sizeof(gw_machine);
        g->offsets[rank] = census->kind_of[rank] * (int)sizeof(gw_machine);
    }
    census->machines = gw_zeroed((size_t)census->kinds, sizeof(gw_machine));
    return census->machines != NULL ? GW_OK : gw_fail_memory("a topology");
}

static gw_status agree(gw_comm *comm, const gw_options *options, const gw_error *mine)
{
    gw_signature signature = gw_signature_make("gw_engine_create", NULL);
    gw_text shared = {0};

    gw_options_describe(options, GW_SCOPE_ENGINE, &shared);
    gw_signature_add(&signature, shared.chars);
    return gw_vote(comm, gw_error_raise(mine), &signature, comm->timeout, NULL);
}

static gw_status settle(gw_comm *comm, const gw_options *options, gw_error *mine, gathering *g)
{
    gw_error_keep(mine, gw_survey_take(options, &g->survey));
    gw_status status = gather_sites(comm, g);
    if (status != GW_OK)
        return status;

    gw_error_keep(mine, choose_senders(g));
    status = agree(comm, options, mine);
    if (status == GW_OK)
        status = gather_machines(comm, g);
    if (status != GW_OK)
        return status;

    gw_error_keep(mine, gw_topology_assemble(&g->census, &comm->topology));
    if (mine->status == GW_OK) {
        const gw_share share = gw_site_share(g->census.sites, comm->size, comm->rank);
        const gw_workers workers = gw_survey_workers(&g->survey, share);
        gw_error_keep(mine, gw_session_join_placed(&workers));
        comm->in_session = mine->status == GW_OK;
    }
    return agree(comm, options, mine);
}

gw_status gw_comm_settle(gw_comm *comm, const gw_options *options, gw_error *mine)
{
    const size_t ranks = (size_t)comm->size;
    gathering g = {.census = {.ranks = comm->size,
                              .hosts = (int)options->hosts,
                              .sites = gw_zeroed(ranks, sizeof(gw_site)),
                              .kind_of = gw_zeroed(ranks, sizeof(int))},
                   .counts = gw_zeroed(ranks, sizeof(int)),
                   .offsets = gw_zeroed(ranks, sizeof(int))};
    const bool allocated =
        g.census.sites != NULL && g.census.kind_of != NULL && g.counts != NULL && g.offsets != NULL;
    const gw_status status =
        allocated ? settle(comm, options, mine, &g) : gw_fail_memory("a topology");

    free(g.census.kind_of);
    gw_comm_dispose(comm, g.census.sites);
    gw_comm_dispose(comm, g.census.machines);
    gw_comm_dispose(comm, g.counts);
    gw_comm_dispose(comm, g.offsets);
    return status;
}
