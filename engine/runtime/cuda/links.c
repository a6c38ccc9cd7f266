#include "runtime/cuda/links.h"

#include "comm/nccl_group.h"
#include "comm/negotiation.h"
#include "cuda/nccl.h"
#include "topology/topology.h"
#include "transport/device/device_transport.h"

#include <stdlib.h>

enum {
    PROBE_BYTES = 1
};

/* What a rank tells all others: at the start, and again when it first comes with a GPU. */
typedef struct card {
    uint64_t gpu;         /* its identity, or 0 */
    gw_ipc_address probe; /* memory of it for neighbours to try IPC on */
    uint16_t sees_gpus, is_concurrent, mpi_is_aware, is_on_default_stream;
    uint64_t shares_nccl;
} card;

struct gw_links {
    gw_device_transport *transport;
    card own, *cards;        /* in the order of a gathering */
    gw_allocator *allocator; /* of `own.gpu` */
    bool has_agreed, has_tried_nccl;
    gw_error nccl_failure;
    gw_ipc probes;
    atomic_bool is_promised[]; /* by peer: gw_link_is_direct() has said yes */
};

static const char *const CHOICE = "the choice of links between GPUs";

static const card *card_of(const gw_comm *comm, int rank)
{
    return &comm->links->cards[gw_gathered_place(comm, rank)];
}

static bool is_allowed(const gw_comm *comm, gw_gpu_transport way)
{
    return comm->gpu_transport == GW_GPU_TRANSPORT_AUTO || comm->gpu_transport == way;
}

/* Why a way is closed to a peer. Each of these returns NULL if it is open. */

static const char *against_ipc(const gw_comm *comm, int peer)
{
    gw_links *links = comm->links;
    const card *theirs = card_of(comm, peer);

    if (comm->topology->host_of[peer] != comm->topology->host_of[comm->rank])
        return "another host";
    /* A declared plan meets its GPU alone. If IPC then fails, each message falls back. */
    if (!links->has_agreed)
        return NULL;
    if (links->own.gpu == 0 || theirs->gpu == 0)
        return "a rank has no GPU";
    return gw_ipc_map(&links->probes, links->allocator, &theirs->probe) == NULL
               ? "no peer access, or the peer's memory does not read right"
               : NULL;
}

static const char *against_nccl_member(const gw_comm *comm, int rank)
{
    const card *its = card_of(comm, rank);

    if (its->gpu == 0)
        return "a rank has no GPU";
    /* Or a kernel might block the application's GPU until the peer's next call of the library. */
    if (!its->is_concurrent && comm->gpu_transport != GW_GPU_TRANSPORT_NCCL)
        return "no MPI_THREAD_MULTIPLE";
    /* Kernels of two communicators can deadlock unless all ranks launch them in one order. */
    if (its->shares_nccl && comm->gpu_transport != GW_GPU_TRANSPORT_NCCL)
        return "the application has loaded NCCL too";
    for (int other = 0; other < rank; other++)
        if (card_of(comm, other)->gpu == its->gpu)
            return "NCCL takes one rank for each GPU";
    return NULL;
}

static const char *against_nccl(const gw_comm *comm, int peer)
{
    const gw_links *links = comm->links;
    const gw_nccl_rounds *nccl = links->transport->nccl;

    if (nccl != NULL && nccl->rank_of[peer] >= 0)
        return NULL;
    const char *why = against_nccl_member(comm, comm->rank);
    why = why != NULL ? why : against_nccl_member(comm, peer);
    if (why == NULL)
        why = links->nccl_failure.status != GW_OK ? links->nccl_failure.text : "not started";
    return why;
}

static const char *against_mpi(const gw_comm *comm, int peer)
{
    const card *own = card_of(comm, comm->rank);
    const card *theirs = card_of(comm, peer);

    if (!own->mpi_is_aware || !theirs->mpi_is_aware)
        return "not CUDA-aware";
    const bool is_named = comm->gpu_transport == GW_GPU_TRANSPORT_MPI;
    if ((own->gpu == 0 || theirs->gpu == 0) && (comm->links->has_agreed || !is_named))
        return "a rank has no GPU";
    /* Open MPI copies in blocking streams, so nothing would overlap with the caller's kernels. */
    return !is_named && (own->is_on_default_stream || theirs->is_on_default_stream)
               ? "its copies would wait for the caller's default stream"
               : NULL;
}

static const char *against(const gw_comm *comm, gw_gpu_transport way, int peer)
{
    if (!is_allowed(comm, way))
        return "ruled out by gpu_transport";
    if (comm->links == NULL || !comm->links->own.sees_gpus || !card_of(comm, peer)->sees_gpus)
        return "a rank sees no GPU";
    if (way == GW_GPU_TRANSPORT_IPC)
        return against_ipc(comm, peer);
    return way == GW_GPU_TRANSPORT_NCCL ? against_nccl(comm, peer) : against_mpi(comm, peer);
}

static void open_ways(const gw_comm *comm)
{
    for (int peer = 0; peer < comm->size && comm->links->own.sees_gpus; peer++) {
        gw_ways ways = GW_WAY(GW_GPU_TRANSPORT_STAGING);
        if (peer == comm->rank || !card_of(comm, peer)->sees_gpus)
            continue;
        for (int way = GW_GPU_TRANSPORT_IPC; way < GW_GPU_TRANSPORT_STAGING; way++)
            ways |= against(comm, way, peer) == NULL ? GW_WAY(way) : 0;
        comm->links->transport->ways[peer] = ways;
    }
}

static gw_gpu_transport best_way(const gw_comm *comm, int peer)
{
    return gw_best_way(comm->links != NULL ? comm->links->transport->ways[peer] : 0);
}

gw_gpu_transport gw_link_explain(const gw_comm *comm, int peer, gw_text *why)
{
    const gw_gpu_transport best = best_way(comm, peer);

    if (best == GW_GPU_TRANSPORT_IPC)
        gw_text_add(why, comm->links->own.gpu == card_of(comm, peer)->gpu ? "one GPU" : "one host");
    if (comm->gpu_transport != GW_GPU_TRANSPORT_AUTO)
        gw_text_add(why, "%sgpu_transport=%s", why->length > 0 ? "; " : "",
                    gw_options_choice("gpu_transport", (int)comm->gpu_transport));
    for (int way = GW_GPU_TRANSPORT_IPC; way < (int)best; way++)
        if (is_allowed(comm, way))
            gw_text_add(why, "%s%s: %s", why->length > 0 ? "; " : "",
                        gw_options_choice("gpu_transport", way), against(comm, way, peer));
    return best;
}

bool gw_link_is_direct(const gw_comm *comm, const gw_device *device, int peer)
{
    if (device == NULL || comm->links == NULL)
        return false;
    if (best_way(comm, peer) != GW_GPU_TRANSPORT_STAGING)
        comm->links->is_promised[peer] = true;
    return comm->links->is_promised[peer];
}

bool gw_link_is_mapped(const gw_comm *comm, int peer)
{
    return best_way(comm, peer) == GW_GPU_TRANSPORT_IPC;
}

bool gw_has_direct_paths(const gw_comm *comm, const gw_device *device)
{
    const gw_local_ranks host =
        gw_local_ranks_of(comm->topology, comm->topology->host_of[comm->rank]);
    const int gpu = comm->topology->places[comm->rank].gpu;

    if (device == NULL || gpu < 0)
        return false;
    for (int i = 0; i < host.count; i++)
        if (host.ranks[i] != comm->rank &&
            best_way(comm, host.ranks[i]) == GW_GPU_TRANSPORT_STAGING)
            return false;
    return host.machine->is_synthetic ||
           gw_cuda.is_at(device->ordinal, host.machine->gpus[gpu].bus);
}

/* Agreeing */

static gw_status negotiate(gw_comm *comm, gw_status status, double timeout, uint64_t *largest)
{
    const gw_signature signature = gw_signature_make(CHOICE, NULL);
    return gw_negotiate(comm, status, &signature, timeout, largest);
}

static gw_status gather_cards(gw_comm *comm)
{
    comm->links->cards[0] = comm->links->own;
    return gw_agree(comm, GW_TAG_BOOTSTRAP, &gw_gathered, comm->links->cards, sizeof(card), CHOICE);
}

/* NCCL is slow to start and takes GPU memory, so it is started only for a pair without IPC. */
static bool needs_nccl(const gw_comm *comm)
{
    if (!is_allowed(comm, GW_GPU_TRANSPORT_NCCL) || against_nccl_member(comm, comm->rank) != NULL)
        return false;
    for (int peer = 0; peer < comm->size; peer++)
        if (peer != comm->rank && against(comm, GW_GPU_TRANSPORT_IPC, peer) != NULL &&
            against_nccl_member(comm, peer) == NULL)
            return true;
    return false;
}

static gw_status start_nccl(gw_comm *comm, double timeout)
{
    gw_links *links = comm->links;
    GW_AUTOFREE int *rank_of = gw_zeroed((size_t)comm->size, sizeof *rank_of);
    gw_nccl_rounds *nccl = NULL;
    gw_status status = rank_of != NULL ? GW_OK : gw_fail_memory("NCCL's ranks");

    for (int rank = 0, members = 0; rank_of != NULL && rank < comm->size; rank++)
        rank_of[rank] = against_nccl_member(comm, rank) == NULL ? members++ : -1;
    gw_error_keep(&links->nccl_failure,
                  gw_comm_join_nccl(comm, status, rank_of,
                                    links->allocator != NULL ? links->allocator->gpu : 0, timeout,
                                    &nccl));
    links->transport->nccl = nccl;
    links->has_tried_nccl = true;
    return gw_comm_status(comm);
}

static gw_status lend_probe(gw_links *links, const gw_address_space *space)
{
    void *probe = NULL;
    const gw_status status =
        gw_allocator_take(space->allocator, GW_MEMORY_SENDABLE, PROBE_BYTES, &probe);
    if (status != GW_OK)
        return gw_fail(status, "a few bytes on GPU %d: %s", space->gpu, gw_last_error());

    /* The loan keeps it from being freed. Without one, the address is one that nobody can map. */
    gw_ipc_lend(&links->probes, space->allocator, probe, &links->own.probe);
    gw_allocator_return(space->allocator, probe);
    return GW_OK;
}

static gw_status adopt_gpu(const gw_comm *comm, const gw_address_space *space)
{
    gw_links *links = comm->links;

    if (is_allowed(comm, GW_GPU_TRANSPORT_IPC))
        GW_TRY(lend_probe(links, space));
    links->allocator = space->allocator;
    links->own.gpu = gw_cuda.identity(space->gpu);
    links->own.shares_nccl = gw_nccl_is_shared();
    links->own.is_on_default_stream = (uintptr_t)gw_callers_stream() <= 1; /* cudaStreamLegacy */
    return GW_OK;
}

static gw_status relink(gw_comm *comm, double timeout)
{
    GW_TRY(gather_cards(comm));
    comm->links->has_agreed = true;
    uint64_t starts_nccl = !comm->links->has_tried_nccl && needs_nccl(comm);
    GW_TRY(negotiate(comm, GW_OK, timeout, &starts_nccl));
    if (starts_nccl)
        GW_TRY(start_nccl(comm, timeout));
    open_ways(comm);
    return GW_OK;
}

gw_status gw_agree_on_links(gw_comm *comm, gw_status status, const gw_device *device,
                            double timeout, bool *linked)
{
    enum {
        DIRECT,
        INDIRECT,
        NEW_GPU
    };
    gw_links *links = comm->links;

    if (status == GW_OK && links != NULL && device != NULL && links->own.gpu == 0)
        status = adopt_gpu(comm, &device->space);
    uint64_t worst = gw_has_direct_paths(comm, device) ? DIRECT : INDIRECT;
    if (links != NULL && links->own.gpu != card_of(comm, comm->rank)->gpu)
        worst = NEW_GPU;
    status = negotiate(comm, status, timeout, &worst);
    if (status == GW_OK && worst == NEW_GPU) {
        GW_TRY(relink(comm, timeout));
        worst = gw_has_direct_paths(comm, device) ? DIRECT : INDIRECT;
        status = negotiate(comm, GW_OK, timeout, &worst);
    }
    *linked = worst == DIRECT;
    return status;
}

bool gw_links_are_agreed(const gw_comm *comm)
{
    return comm->links != NULL && comm->links->has_agreed;
}

/* Opening and closing */

bool gw_links_are_possible(const gw_comm *comm)
{
    return comm->gpu_transport != GW_GPU_TRANSPORT_STAGING && comm->size > 1 &&
           !comm->transport->in_process && gw_cuda.count != NULL && gw_cuda.count() > 0;
}

gw_status gw_links_open(gw_comm *comm)
{
    gw_transport *host = comm->transport;
    const bool sees_gpus = gw_links_are_possible(comm);
    gw_links *links = comm->links =
        calloc(1, sizeof *links + (size_t)comm->size * sizeof(atomic_bool));

    if (links != NULL && (links->cards = gw_zeroed((size_t)comm->size, sizeof(card))) != NULL)
        links->transport = gw_device_transport_open(host, GW_FIRST_FREE_TAG);
    if (links == NULL || links->transport == NULL) {
        gw_comm_abort(comm, gw_fail_memory("an engine"));
        return gw_comm_status(comm);
    }
    comm->transport = &links->transport->base;
    links->own = (card){
        .sees_gpus = sees_gpus,
        host->concurrent,
        sees_gpus && host->ops->takes_gpu_memory(comm->gpu_transport == GW_GPU_TRANSPORT_MPI)};
    GW_TRY(gather_cards(comm));
    open_ways(comm);
    return GW_OK;
}

void gw_links_leave(const gw_comm *comm)
{
    if (comm->links == NULL)
        return;
    gw_ipc_unmap_all(&comm->links->transport->ipc);
    gw_ipc_unmap_all(&comm->links->probes);
}

void gw_links_free(const gw_comm *comm)
{
    if (comm->links == NULL)
        return;
    gw_comm_dispose(comm, comm->links->cards);
    gw_ipc_close(&comm->links->probes, !comm->failed);
    free(comm->links);
}
