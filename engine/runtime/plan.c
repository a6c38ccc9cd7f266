/* Creating and destroying a plan. */
#include "runtime/plan.h"
#include "runtime/cuda/links.h"

#include "runtime/starpu/session.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define BYTES_OF(array) ((array).capacity * sizeof *(array).at)

size_t gw_plan_bytes(const gw_program *program, size_t depth)
{
    const gw_program *p = program;
    const gw_binding *b = NULL;
    const size_t slot = sizeof(gw_slot) + p->scratch_bytes + p->fallible * sizeof(gw_outcome) +
                        p->cells.count * (sizeof(gw_handle) + sizeof(size_t) +
                                          gw_program_is_small(p) * sizeof(atomic_uint)) +
                        p->uses.count * sizeof(gw_view) + (p->jobs.count + 1) * sizeof(gw_task);
    const size_t binding = p->cells.count * (sizeof *b->merged + sizeof *b->seen +
                                             sizeof *b->extents + sizeof *b->histories) +
                           p->uses.count * sizeof *b->accesses + p->jobs.count * sizeof *b->counts;
    size_t bytes = sizeof(gw_plan) + p->state_bytes + p->shared_bytes + depth * slot + binding +
                   BYTES_OF(p->buffers) + BYTES_OF(p->kernels) + BYTES_OF(p->ports) +
                   BYTES_OF(p->cells) + BYTES_OF(p->jobs) + BYTES_OF(p->members) +
                   BYTES_OF(p->uses);

    for (const gw_program_buffer *at = p->buffers.at; at < p->buffers.at + p->buffers.count; at++)
        bytes += sizeof *b->addresses +
                 (at->tiles + 1) * (sizeof *at->starts + sizeof *at->cells + sizeof *at->offsets);
    for (size_t i = 0; i < p->cells.count; i++)
        bytes +=
            gw_handle_bytes() *
            (gw_is_per_step(p->cells.at[i].storage) ? depth : p->cells.at[i].storage != GW_SHARED);
    return bytes;
}

/* Spares a plan on a GPU a second fusing, at its first step in place. */
static gw_status foresee_aliases(gw_plan *plan, const gw_graph *graph)
{
    GW_CLEANUP(gw_binding_free) gw_binding binding = {0};
    bool any = false;

    GW_TRY(gw_binding_make(&plan->compiled, &binding));
    for (size_t i = 0; i < graph->buffers.count; i++)
        any |= (binding.addresses[i] = graph->buffers.at[i].address) != NULL;
    if (!any)
        return GW_OK;
    GW_TRY(gw_binding_resolve(&plan->compiled, &binding));
    return gw_aliases_add(&plan->aliases, &plan->compiled, binding.merged, &any);
}

static gw_status prepare(gw_plan *plan, const gw_graph *graph, gw_device *device)
{
    GW_TRY(gw_program_make(graph, plan->comm->rank, gw_session_threads(), &plan->compiled));
    /* So that taking tags, after the negotiation, cannot fail on one rank alone. */
    if (!gw_array_reserve(&plan->comm->tags, 1))
        return gw_fail_memory("a plan's tags");
    if (device != NULL)
        GW_TRY(foresee_aliases(plan, graph));
    return gw_cells_move(plan, device);
}

static gw_signature signature_for(const gw_graph *graph, const gw_options *options)
{
    gw_signature signature = gw_signature_make("gw_plan_create", NULL);
    gw_text lines = {0};

    gw_signature_add_options(&signature, options, GW_SCOPE_PLAN);
    gw_text_add(&lines, "the graph's number of buffers=%zu\n", graph->buffers.count);
    gw_text_add(&lines, "the graph's number of nodes=%" PRIu32 "\n", graph->declared);
    gw_text_add(&lines, "the graph=hash %016" PRIx64 "\n", graph->hash);
    gw_signature_add(&signature, lines.chars);
    return signature;
}

/* A transfer's tag is its step's first, plus its place among those between its two ranks. */
static gw_status take_tags(gw_plan *plan, uint64_t sequences)
{
    const uint64_t per_step = sequences + 1; /* and the outcome */

    plan->tags_per_step = (int)per_step;
    return gw_comm_take_tags(plan->comm, per_step * plan->depth, &plan->first_tag);
}

gw_status gw_plan_open(gw_comm *comm, gw_status status, const gw_graph *graph, const char *name,
                       const gw_options *options, gw_device *device, gw_state *state,
                       gw_plan **plan)
{
    gw_plan *made = status == GW_OK ? malloc(sizeof *made) : NULL;
    gw_signature signature = gw_signature_make("gw_plan_create", NULL);
    uint64_t sequences = 0;

    if (made != NULL) {
        *made = (gw_plan){.comm = gw_comm_retain(comm),
                          .timeout = options->timeout,
                          .is_linked = gw_links_are_agreed(comm),
                          .state = state != NULL ? state : &made->own_state,
                          .depth = options->depth,
                          .void_from = UINT64_MAX,
                          .failure_lock = PTHREAD_MUTEX_INITIALIZER};
        snprintf(made->name, sizeof made->name, "%s", name);
        status = prepare(made, graph, device);
        signature = signature_for(graph, options);
        sequences = made->compiled.sequences;
    } else if (status == GW_OK) {
        status = gw_fail_memory("a plan");
    }

    status = gw_negotiate(comm, status, &signature, options->timeout, &sequences);
    if (status == GW_OK && made != NULL)
        status = take_tags(made, sequences);
    if (status == GW_OK)
        *plan = made;
    else
        gw_plan_free(made);
    return status;
}

void gw_plan_free(gw_plan *plan)
{
    if (plan == NULL)
        return;
    gw_comm *comm = plan->comm;

    gw_cells_free(plan);
    if (plan->first_tag != 0)
        gw_comm_return_tags(comm, plan->first_tag);
    gw_arena_free(comm, plan->own_state.memory);
    free(plan->tensors);
    free(plan->aliases.first);
    gw_program_free(&plan->compiled);
    free(plan);
    gw_comm_release(comm);
}

/* A peer may be waiting for a step behind one of them, and would never come to the negotiation. */
static void release_all_ports(gw_plan *plan)
{
    for (uint64_t step = plan->retired; step < plan->started; step++)
        for (size_t id = 1; id <= plan->program.ports.count; id++)
            if (plan->port_jobs[id] != UINT32_MAX)
                gw_task_release_port(&plan->slots[step % plan->depth].tasks[plan->port_jobs[id]]);
}

gw_status gw_plan_destroy(gw_plan *plan)
{
    if (plan == NULL)
        return GW_OK;
    if (gw_fork_check() != GW_OK)
        return GW_ERR_STATE;
    gw_comm *comm = plan->comm;
    gw_error error = {0};

    /* The negotiation comes first: a step that some rank never started could not be drained. */
    if (!comm->failed) {
        gw_signature signature = gw_signature_make("gw_plan_destroy", plan->name);
        gw_signature_add_number(&signature, "the number of steps started", plan->started);
        signature.next_step = (gw_step_id){plan->first_tag, plan->started};
        release_all_ports(plan);
        gw_error_keep(&error, gw_negotiate_end(comm, &signature, plan->timeout));
    }
    gw_error_keep(&error, gw_plan_drain(plan));
    gw_plan_free(plan);
    return gw_error_raise(&error);
}

gw_status gw_plan_bind(gw_plan *plan, gw_buffer buffer, void *data)
{
    if (plan == NULL)
        return gw_fail(GW_ERR_ARGUMENT, "plan is NULL");
    const bool known = buffer.id >= 1 && (size_t)buffer.id <= plan->program.buffers.count;
    if (known && plan->retired < plan->started && plan->binding.addresses[buffer.id - 1] != data)
        return gw_fail(GW_ERR_STATE, "\"%s\" cannot move while a step is in flight",
                       plan->program.buffers.at[buffer.id - 1].name);
    return gw_binding_set(&plan->program, &plan->binding, buffer, data);
}
