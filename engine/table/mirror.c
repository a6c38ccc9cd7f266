#include "table/mirror.h"

#include "runtime/cuda/links.h"
#include "table/gpu.h"

#include <stdlib.h>

typedef struct gpu_mirror {
    gw_table_mirror base;
    gw_plan *plan;
    const gw_table_rank *local;
    const gw_topology *routes;
    gw_arena memory;
    gw_arena pinned; /* until the plan has taken it over */
    bool direct[];   /* by rank; fixed, so that a message's kernel and its transfer agree */
} gpu_mirror;

static bool is_at_shard(gw_table_list list)
{
    return list == GW_REQUESTS_RECEIVED || list == GW_REPLIES_SENT;
}

/* Whether a message of the list is in the mirror, if it goes to or comes from `neighbour`. */
static bool is_mirrored(const gpu_mirror *m, gw_table_list list, int neighbour)
{
    const gw_table_args *args = &m->local->args;
    const bool has_batch = gw_heap_device(args->batch->region.heap) == m->memory.device;
    const bool has_shard = gw_heap_device(args->shard->heap) == m->memory.device;

    /* Other replies are only headers. */
    if ((list == GW_REPLIES_SENT || list == GW_REPLIES_RECEIVED) && args->op != GW_TABLE_OP_PULL)
        return false;
    if (neighbour == m->local->rank)
        return has_batch && has_shard;
    return m->direct[neighbour] && (is_at_shard(list) ? has_shard : has_batch);
}

static void *mirror_of(const gpu_mirror *m, const void *tile)
{
    return m->memory.data + ((const char *)tile - m->plan->scratch.data);
}

/* For kernels */

static void *locate(const gw_table_mirror *mirror, gw_table_list list, int peer, void *tile)
{
    const gpu_mirror *m = (const gpu_mirror *)mirror;
    const int rank = m->local->rank;
    int via = -1;

    if (m->routes != NULL)
        via = is_at_shard(list) ? gw_topology_relay(m->routes, peer, rank)
                                : gw_topology_relay(m->routes, rank, peer);
    return is_mirrored(m, list, via >= 0 ? via : peer) ? mirror_of(m, tile) : tile;
}

/* For transfers */

/* A relay's send directly follows its receive. Gives the other of the two, or else NULL. */
static const gw_job *other_half(const gw_program *program, const gw_job *job)
{
    /* A round starts and ends with a kernel, so a transfer has a job on either side. */
    const gw_job *receive = job->kind == GW_JOB_RECEIVE ? job : job - 1;
    const gw_job *send = receive + 1;

    if (receive->kind != GW_JOB_RECEIVE || send->kind != GW_JOB_SEND ||
        program->uses.at[receive->first].cell != program->uses.at[send->first].cell)
        return NULL;
    return job == send ? receive : send;
}

static bool travels_mirrored(const gpu_mirror *m, const gw_job *job)
{
    const gw_job *other = other_half(&m->plan->program, job);
    const bool is_reply = job->argument < 0;
    const gw_table_list at_shard = is_reply ? GW_REPLIES_SENT : GW_REQUESTS_RECEIVED;
    const gw_table_list at_batch = is_reply ? GW_REPLIES_RECEIVED : GW_REQUESTS_SENT;

    /* A relay keeps a message where its shard would. */
    if (other != NULL)
        return is_mirrored(m, at_shard, job->peer) && is_mirrored(m, at_shard, other->peer);
    return is_mirrored(m, (job->kind == GW_JOB_SEND) == is_reply ? at_shard : at_batch, job->peer);
}

static void redirect(void *context, const gw_job *job, gw_message *message)
{
    const gpu_mirror *m = context;

    if (travels_mirrored(m, job)) {
        message->data = mirror_of(m, message->data);
        message->space = &m->memory.device->space;
    }
}

/* Opening and closing */

static gw_status take(gw_device *device, gw_memory_kind kind, size_t bytes, gw_arena *arena)
{
    *arena = (gw_arena){.device = device, .sendable = true};
    const gw_status status =
        gw_allocator_take(&device->allocator, kind, bytes, (void **)&arena->data);

    if (status != GW_ERR_MEMORY)
        return status;
    return gw_fail(status, "out of memory for a table's messages, which need %zu bytes: %s", bytes,
                   gw_last_error());
}

gw_status gw_mirror_open(gw_plan *plan, const gw_table_rank *local, const gw_topology *routes,
                         gw_device *device, gw_table_mirror **mirror)
{
    const size_t bytes = plan->depth * plan->program.scratch_bytes;
    gpu_mirror *m = malloc(sizeof *m + local->ranks * sizeof *m->direct);
    if (m == NULL)
        return gw_fail_memory("a table's messages");

    *m = (gpu_mirror){{locate}, plan, local, routes};
    for (int peer = 0; peer < plan->comm->size; peer++)
        m->direct[peer] =
            plan->is_linked && peer != local->rank && gw_link_is_direct(plan->comm, device, peer);
    gw_status status = take(device, GW_MEMORY_SENDABLE, bytes, &m->memory);
    if (status == GW_OK)
        status = take(device, GW_MEMORY_PINNED, bytes, &m->pinned);
    if (status == GW_OK)
        *mirror = &m->base;
    else
        gw_mirror_close(&m->base);
    return status;
}

void gw_mirror_attach(gw_table_mirror *mirror)
{
    gpu_mirror *m = (gpu_mirror *)mirror;

    if (m == NULL || m->pinned.data == NULL)
        return;
    gw_cells_replace_scratch(m->plan, m->pinned);
    m->pinned = (gw_arena){0};
    m->plan->redirect = redirect;
    m->plan->redirect_context = m;
}

void gw_mirror_close(gw_table_mirror *mirror)
{
    gpu_mirror *m = (gpu_mirror *)mirror;

    if (m == NULL)
        return;
    gw_arena_free(m->plan->comm, m->memory);
    gw_arena_free(m->plan->comm, m->pinned);
    free(m);
}
