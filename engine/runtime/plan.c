/* Creating and destroying a plan. */
#include "runtime/plan.h"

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
    size_t bytes = sizeof(gw_plan) + p->state_bytes + depth * slot + binding +
                   BYTES_OF(p->buffers) + BYTES_OF(p->kernels) + BYTES_OF(p->ports) +
                   BYTES_OF(p->cells) + BYTES_OF(p->jobs) + BYTES_OF(p->uses);

    for (const gw_program_buffer *at = p->buffers.at; at < p->buffers.at + p->buffers.count; at++)
        bytes += sizeof *b->addresses +
                 (at->tiles + 1) * (sizeof *at->starts + sizeof *at->cells + sizeof *at->offsets);
    for (size_t i = 0; i < p->cells.count; i++)
        bytes += gw_handle_bytes() * (p->cells.at[i].storage == GW_SCRATCH ? depth : 1);
    return bytes;
}

static gw_status make_slot(gw_plan *plan, gw_slot *slot)
{
    const gw_program *program = &plan->program;
    const bool is_small = gw_program_is_small(program);

    *slot = (gw_slot){
        .plan = plan,
        .lengths = gw_zeroed(program->cells.count, sizeof *slot->lengths),
        .views = gw_zeroed(program->uses.count, sizeof *slot->views),
        .tasks = gw_zeroed(program->jobs.count + 1, sizeof *slot->tasks),
        .accesses_ended = is_small ? gw_zeroed(program->cells.count, sizeof(atomic_uint)) : NULL,
        .outcome = program->fallible ? malloc(sizeof *slot->outcome) : NULL,
    };
    if (slot->lengths == NULL || slot->views == NULL || slot->tasks == NULL ||
        (is_small && slot->accesses_ended == NULL) || (program->fallible && slot->outcome == NULL))
        return gw_fail_memory("a plan's steps");
    for (size_t j = 0; j < program->jobs.count; j++)
        slot->tasks[j] = (gw_task){.slot = slot, .job = &program->jobs.at[j]};
    slot->tasks[program->jobs.count].slot = slot;
    return GW_OK;
}

static gw_status prepare(gw_plan *plan, const gw_graph *graph, size_t depth, gw_device *device)
{
    gw_program *program = &plan->program;
    GW_TRY(gw_program_make(graph, plan->comm->rank, gw_session_threads(), program));
    GW_TRY(gw_binding_make(program, &plan->binding));

    plan->port_jobs = gw_zeroed(program->ports.count + 1, sizeof *plan->port_jobs);
    plan->slots = gw_zeroed(depth, sizeof *plan->slots);
    if (plan->port_jobs == NULL || plan->slots == NULL)
        return gw_fail_memory("a plan");
    memset(plan->port_jobs, 0xff, (program->ports.count + 1) * sizeof *plan->port_jobs);
    for (size_t j = 0; j < program->jobs.count; j++)
        if (program->jobs.at[j].kind == GW_JOB_PORT)
            plan->port_jobs[program->jobs.at[j].id] = (uint32_t)j;

    plan->depth = depth;
    for (size_t i = 0; i < depth; i++)
        GW_TRY(make_slot(plan, &plan->slots[i]));
    /* So that taking tags, after the negotiation, cannot fail on one rank alone. */
    if (!gw_array_reserve(&plan->comm->tags, 1))
        return gw_fail_memory("a plan's tags");
    return gw_cells_allocate(plan, device);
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
    const gw_status status =
        gw_comm_take_tags(plan->comm, per_step * plan->depth, &plan->first_tag);

    plan->tags_per_step = (int)per_step;
    for (size_t i = 0; status == GW_OK && i < plan->depth; i++)
        plan->slots[i].first_tag = plan->first_tag + (int)(i * per_step);
    return status;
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
                          .state = state != NULL ? state : &made->own_state,
                          .void_from = UINT64_MAX,
                          .failure_lock = PTHREAD_MUTEX_INITIALIZER};
        snprintf(made->name, sizeof made->name, "%s", name);
        status = prepare(made, graph, options->depth, device);
        signature = signature_for(graph, options);
        sequences = made->program.sequences;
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
    for (size_t i = 0; i < plan->depth; i++) {
        free(plan->slots[i].lengths);
        free(plan->slots[i].views);
        free(plan->slots[i].tasks);
        free(plan->slots[i].accesses_ended);
        gw_comm_dispose(comm, plan->slots[i].outcome);
    }
    free(plan->slots);
    free(plan->port_jobs);
    free(plan->tensors);
    gw_binding_free(&plan->binding);
    gw_program_free(&plan->program);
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
