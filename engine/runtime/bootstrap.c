#include "runtime/bootstrap.h"

#include "comm/connection.h"
#include "comm/negotiation.h"
#include "comm/neighbours.h"
#include "runtime/cuda/links.h"
#include "runtime/starpu/guest.h"
#include "runtime/starpu/scheduler.h"
#include "runtime/starpu/session.h"
#include "runtime/trace/trace.h"
#include "topology/topology.h"

#include <stdlib.h>

static void wait_as_worker(const gw_waiting *waiting)
{
    if (gw_session_is_guest() && !waiting->polls_only) {
        gw_progress_until(waiting, gw_guest_run_one);
        return;
    }
    const bool works = !waiting->polls_only && gw_scheduler_enter();

    gw_progress_until(waiting, works ? gw_scheduler_run_one : NULL);
    if (works)
        gw_scheduler_leave();
}

static void wait_traced(const gw_waiting *waiting)
{
    const gw_span span = gw_span_open(waiting->comm, NULL, NULL);
    gw_text what = {0};

    gw_waiting_describe(waiting, &what);
    wait_as_worker(waiting);
    gw_span_end_wait(&span, what.chars);
    gw_trace_rescue(waiting->comm);
}

static void wait_in_session(const gw_waiting *waiting)
{
    (gw_is_traced(waiting->comm) ? wait_traced : wait_as_worker)(waiting);
}

static const gw_comm_hooks hooks = {wait_in_session, gw_trace_transfer, gw_trace_rescue};

/* The topology */

static gw_status gather_infos(gw_comm *comm, const gw_rank_info *own, gw_rank_info *infos)
{
    infos[0] = *own;
    const gw_status status =
        gw_agree(comm, GW_TAG_BOOTSTRAP, &gw_gathered, infos, sizeof *infos, "gw_engine_create");

    for (int rank = 0; status == GW_OK && rank < comm->size; rank++) {
        const int place = gw_gathered_place(comm, rank);
        if (rank < place) {
            const gw_rank_info other = infos[rank];
            infos[rank] = infos[place];
            infos[place] = other;
        }
    }
    return status;
}

/* A machine is large and a cluster has few kinds, so only the lowest rank of a kind gives it. */
static gw_status offer_machine(gw_job_info *job, int own_rank, const gw_machine *own)
{
    bool gives = false;

    for (int rank = 0; rank < job->ranks; rank++) {
        int first = 0;
        while (job->infos[first].machine != job->infos[rank].machine)
            first++;
        job->kind_of[rank] = first < rank ? job->kind_of[first] : job->kinds++;
        gives |= first == own_rank;
    }
    job->machines = gw_zeroed(GW_ROUND_VALUES * (size_t)job->kinds, sizeof *own);
    if (job->machines == NULL)
        return gw_fail_memory("a topology");
    if (gives)
        job->machines[job->kind_of[own_rank]] = *own;
    return GW_OK;
}

static gw_status negotiate(gw_comm *comm, const gw_options *options, const gw_error *mine,
                           uint64_t *largest)
{
    gw_signature signature = gw_signature_make("gw_engine_create", NULL);

    gw_signature_add_options(&signature, options, GW_SCOPE_ENGINE);
    return gw_negotiate(comm, gw_error_raise(mine), &signature, comm->timeout, largest);
}

/* Gives the comm its topology, and joins the session with workers on this rank's own cores. */
static gw_status discover(gw_comm *comm, const gw_options *options, gw_error *mine,
                          gw_job_info *job)
{
    gw_local_info local = {0};

    gw_error_keep(mine, gw_local_info_read(options, &local));
    GW_TRY(gather_infos(comm, &local.info, job->infos));

    gw_error_keep(mine, offer_machine(job, comm->rank, &local.machine));
    GW_TRY(negotiate(comm, options, mine, NULL));
    GW_TRY(gw_agree(comm, GW_TAG_BOOTSTRAP, &gw_bitwise_or, job->machines,
                    (size_t)job->kinds * sizeof(gw_machine), "gw_engine_create"));

    gw_error_keep(mine, gw_topology_assemble(job, &comm->topology));
    if (mine->status == GW_OK) {
        const gw_workers workers =
            gw_local_workers(&local, gw_core_share(job->infos, comm->size, comm->rank));
        gw_error_keep(mine, gw_session_join(&workers, comm->transport->concurrent));
        comm->hooks = mine->status == GW_OK ? &hooks : NULL;
    }
    return GW_OK;
}

/* Shares how discover() went, and wraps the transport for the host's ranks and for GPUs. */
static gw_status choose_transports(gw_comm *comm, const gw_options *options, const gw_error *mine)
{
    comm->gpu_transport = options->gpu_transport;
    uint64_t has_links = gw_links_are_possible(comm);
    GW_TRY(negotiate(comm, options, mine, &has_links));

    const gw_topology *t = comm->topology;
    const int host = t->host_of[comm->rank];
    if (options->transport == GW_TRANSPORT_AUTO && t->hosts < t->ranks &&
        !comm->transport->in_process)
        GW_TRY(gw_comm_share_memory(comm, &t->ring[t->host_start[host]], gw_host_size(t, host)));
    return has_links ? gw_links_open(comm) : GW_OK;
}

static gw_status check_choice(const gw_transport *transport, gw_transport_id chosen)
{
    if (chosen == GW_TRANSPORT_AUTO || chosen == transport->id || transport->in_process)
        return GW_OK;
    return gw_fail(GW_ERR_OPTION, "`transport` names another, but this engine runs on %s",
                   transport->id == GW_TRANSPORT_UCX ? "UCX" : "MPI");
}

gw_status gw_bootstrap(gw_transport *transport, gw_status status, const gw_options *options,
                       gw_comm **comm)
{
    gw_error mine = {0};
    gw_comm *made = NULL;

    gw_error_keep(&mine, status);
    gw_error_keep(&mine, check_choice(transport, options->transport));
    GW_TRY(gw_comm_connect(transport, options->timeout, &made));

    gw_job_info job = {made->size, (int)options->hosts,
                       gw_zeroed((size_t)made->size, sizeof(gw_rank_info)),
                       .kind_of = gw_zeroed((size_t)made->size, sizeof(int))};
    if (job.infos != NULL && job.kind_of != NULL)
        status = discover(made, options, &mine, &job);
    else
        gw_comm_abort(made, status = gw_fail_memory("a topology"));
    free(job.kind_of);
    gw_comm_dispose(made, job.infos);
    gw_comm_dispose(made, job.machines);

    if (status == GW_OK)
        status = choose_transports(made, options, &mine);
    if (status == GW_OK)
        status = gw_trace_open(made, options);
    if (status == GW_OK)
        *comm = made;
    else
        gw_comm_release(made);
    return status;
}

void gw_comm_release(gw_comm *comm)
{
    if (--comm->references > 0)
        return;
    gw_comm_flush_abort(comm);
    gw_trace_release(comm);
    gw_topology_destroy(comm->topology);
    gw_links_free(comm);

    /* The transport may hold memory of the session's GPUs. */
    const bool is_in_session = comm->hooks != NULL;
    gw_comm_free(comm);
    if (is_in_session)
        gw_session_leave();
}
