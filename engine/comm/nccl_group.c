#include "comm/nccl_group.h"

#include "comm/negotiation.h"

#include <stdlib.h>
#include <string.h>

static const char *const WHAT = "NCCL's start";

static gw_status negotiate(gw_comm *comm, gw_status status, double timeout)
{
    const gw_signature signature = gw_signature_make(WHAT, NULL);
    return gw_negotiate(comm, status, &signature, timeout, NULL);
}

/* It starts a thread of NCCL's. */
static gw_status make_id(int gpu, gw_nccl_id *id)
{
    sigset_t callers;

    gw_block_signals(&callers);
    const int result = gw_nccl.get_unique_id(id);
    pthread_sigmask(SIG_SETMASK, &callers, NULL);
    return gw_nccl_check(gpu, result, "ncclGetUniqueId");
}

static gw_status share_id(gw_comm *comm, gw_nccl_member *member)
{
    gw_nccl_id *ids = gw_zeroed(GW_ROUND_VALUES, sizeof *ids);
    gw_status status = ids != NULL ? GW_OK : gw_fail_memory(WHAT);

    if (status == GW_OK && member->rank == 0)
        status = make_id(member->gpu, ids);
    status = negotiate(comm, status, member->timeout);
    if (status == GW_OK && ids != NULL) {
        status = gw_agree(comm, GW_TAG_BOOTSTRAP, &gw_bitwise_or, ids, sizeof *ids, WHAT);
        member->id = ids[0];
    }
    gw_comm_dispose(comm, ids);
    return status;
}

typedef struct joining {
    const gw_comm *comm;
    const gw_nccl_worker *worker;
} joining;

static bool has_joined(void *context)
{
    const joining *j = context;
    return j->comm->failed || !j->worker->is_busy;
}

static gw_status join(gw_comm *comm, const gw_nccl_member *member, const int *rank_of,
                      gw_nccl_rounds **rounds)
{
    const size_t bytes = (size_t)comm->size * sizeof *rank_of;
    gw_nccl_rounds *made = *rounds = calloc(1, sizeof *made + bytes);

    if (made == NULL)
        return gw_fail_memory(WHAT);
    memcpy(made->rank_of, rank_of, bytes);
    GW_TRY(gw_nccl_worker_open(member, &made->worker));
    gw_wait(&(gw_waiting){comm, member->timeout, has_joined, NULL, &(joining){comm, made->worker},
                          WHAT});
    GW_TRY(gw_comm_status(comm));
    return gw_error_raise(&made->worker->failure);
}

gw_status gw_comm_join_nccl(gw_comm *comm, gw_status status, const int *rank_of, int gpu,
                            double timeout, gw_nccl_rounds **rounds)
{
    /* NCCL gets half the time, so that there is some left to agree on doing without it. */
    gw_nccl_member member = {.gpu = gpu,
                             .rank = status == GW_OK ? rank_of[comm->rank] : -1,
                             .join_timeout = timeout / 2,
                             .timeout = GW_MAX(timeout, comm->timeout)};
    gw_nccl_rounds *made = NULL;

    for (int rank = 0; status == GW_OK && rank < comm->size; rank++)
        member.size += rank_of[rank] >= 0;
    GW_TRY(negotiate(comm, member.rank >= 0 ? gw_nccl_load() : status, timeout));
    GW_TRY(share_id(comm, &member));
    status =
        negotiate(comm, member.rank >= 0 ? join(comm, &member, rank_of, &made) : GW_OK, timeout);
    if (status == GW_OK)
        *rounds = made;
    else
        gw_nccl_close(made, false);
    return status;
}
