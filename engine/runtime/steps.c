/* Starting steps, and waiting for them and their ports. */
#include "runtime/bell.h"
#include "runtime/cuda/gpu_plan.h"

#include <inttypes.h>

enum {
    /* Jobs submitted in one turn of a wait, so that the first kernels need not wait for the last.
     */
    SUBMIT_BATCH = 16
};

static gw_slot *slot_of(const gw_plan *plan, uint64_t step)
{
    return &plan->slots[step % plan->depth];
}

static gw_task *port_task(const gw_slot *slot, size_t id)
{
    const uint32_t job = slot->plan->port_jobs[id];
    return job != UINT32_MAX ? &slot->tasks[job] : NULL;
}

/* The life of a step */

static void end_step(void *context)
{
    gw_slot *slot = context;
    const gw_plan *plan = slot->plan;

    if (slot->verdicts[0].node != UINT32_MAX)
        gw_slot_make_void(slot);
    slot->cut_short = plan->comm->failed;
    if (plan->on_end != NULL)
        plan->on_end(plan->on_end_context, slot->step);
    void (*after_end)(void *) = plan->after_end;
    void *owner = plan->on_end_context;
    slot->ended = true;
    if (after_end != NULL)
        after_end(owner);
    gw_bell_ring(&gw_callers_bell);
}

static void merge_verdicts(void *into, const void *from)
{
    if (((const gw_verdict *)from)->node < ((gw_verdict *)into)->node)
        *(gw_verdict *)into = *(const gw_verdict *)from;
}

static void reach_verdict(gw_slot *slot)
{
    const gw_plan *plan = slot->plan;
    if (!plan->program.fallible) {
        end_step(slot);
        return;
    }
    slot->gossip = (gw_gossip){.comm = plan->comm,
                               .tag = slot->first_tag + plan->tags_per_step - 1,
                               .bytes = sizeof(gw_verdict),
                               .values = slot->verdicts,
                               .merge = merge_verdicts,
                               .done = end_step,
                               .context = slot};
    gw_gossip_start(&slot->gossip);
}

static void leave_gpu(void *context)
{
    gw_slot *slot = context;

    for (size_t job = 0; job < slot->plan->program.jobs.count; job++)
        if (gw_lane_result(&slot->tasks[job]) != 0)
            gw_task_blame(&slot->tasks[job], gw_lane_result(&slot->tasks[job]));
    reach_verdict(slot);
}

void gw_slot_finish_one(gw_slot *slot)
{
    if (--slot->remaining > 0)
        return;
    if (slot->plan->lane != NULL)
        gw_lane_fence(slot->plan, &slot->fence, leave_gpu, slot);
    else
        reach_verdict(slot);
}

static gw_slot *open_step(gw_plan *plan, gw_kernel omitted)
{
    gw_slot *slot = slot_of(plan, plan->started);

    slot->step = plan->started;
    slot->omitted = omitted;
    slot->submitted = 0;
    slot->remaining = plan->program.jobs.count + 1;
    slot->ended = false;
    slot->verdicts[0].node = UINT32_MAX;
    for (size_t id = 1; id <= plan->program.ports.count; id++) {
        gw_task *task = port_task(slot, id);
        if (task == NULL)
            continue;
        task->port.missing = (int)plan->binding.counts[plan->port_jobs[id]];
        task->port.unacquired = task->port.missing;
        task->port.blocks = task->port.missing + 1;
        task->port.released = false;
    }
    if (plan->lane != NULL)
        gw_lane_open_step(slot);
    plan->started++;
    return slot;
}

/* Submits up to `most` more jobs. */
static void submit(gw_slot *slot, size_t most)
{
    const size_t jobs = slot->plan->program.jobs.count;

    if (slot->submitted > jobs)
        return;
    for (; slot->submitted < jobs && most > 0; most--) {
        gw_task *task = &slot->tasks[slot->submitted++];
        if (task->job->kind == GW_JOB_COMPUTE && task->job->id == slot->omitted.id)
            slot->remaining--;
        else
            gw_task_submit(task);
    }
    if (slot->submitted == jobs) {
        slot->submitted++;
        gw_slot_finish_one(slot);
    }
    /* There is more to do even if none of these jobs is ready. */
    gw_bell_ring(&gw_callers_bell);
}

void gw_plan_launch(gw_plan *plan, gw_kernel omitted)
{
    submit(open_step(plan, omitted), SIZE_MAX);
}

static gw_status outcome(const gw_slot *slot)
{
    const gw_plan *plan = slot->plan;
    const gw_verdict *verdict = &slot->verdicts[0];

    if (verdict->node != UINT32_MAX)
        return gw_fail(GW_ERR_KERNEL,
                       "step %" PRIu64 " of %s failed: node %" PRIu32
                       " (%s) returned %d on rank %d",
                       slot->step, plan->name, verdict->node,
                       plan->program.kernels.at[verdict->kernel - 1].name, verdict->result,
                       gw_comm_known_as(plan->comm, verdict->rank));
    return slot->cut_short ? gw_error_raise(&plan->comm->failure) : GW_OK;
}

/* Steps retire only as the caller asks for them, so all ranks meet a failure in the same call. */
bool gw_plan_retire(gw_plan *plan, uint64_t through)
{
    for (; plan->retired <= through && slot_of(plan, plan->retired)->ended; plan->retired++) {
        if (plan->error.status == GW_OK) {
            gw_error_keep(&plan->error, outcome(slot_of(plan, plan->retired)));
            plan->error_step = plan->retired;
        }
        plan->comm->counters[GW_ENGINE_STEPS]++;
        plan->watch = (gw_watch){0};
    }
    return plan->retired > through;
}

/* Waiting */

typedef struct goal {
    gw_plan *plan;
    uint64_t step;
    const gw_task *port; /* NULL for the step's end */
    bool draining;
} goal;

static void release_ports(const gw_slot *slot)
{
    for (size_t id = 1; id <= slot->plan->program.ports.count; id++)
        if (port_task(slot, id) != NULL)
            gw_task_release_port(port_task(slot, id));
}

static bool is_reached(void *context)
{
    const goal *g = context;
    gw_plan *plan = g->plan;

    submit(slot_of(plan, plan->started - 1), SUBMIT_BATCH);
    /* Nobody will come for the ports of a step that has gone wrong. */
    for (uint64_t step = plan->retired; plan->program.ports.count > 0 && step <= g->step; step++)
        if (g->draining || gw_slot_is_void(slot_of(plan, step)))
            release_ports(slot_of(plan, step));

    if (g->port != NULL) {
        const bool arrived = g->port->port.missing == 0;
        if (!gw_slot_is_void(g->port->slot))
            return arrived;
    }
    /* Peers that saw a kernel fail sooner may never start the steps after it. */
    return gw_plan_retire(plan, g->step) || (plan->error.status == GW_ERR_KERNEL && !g->draining);
}

static void describe_goal(void *context, gw_text *text)
{
    const goal *g = context;
    const gw_plan *plan = g->plan;

    gw_text_add(text, "step %" PRIu64 " of %s", g->step, plan->name);
    for (uint64_t step = plan->retired; step <= g->step; step++) {
        for (size_t id = 1; id <= plan->program.ports.count; id++) {
            const gw_task *task = port_task(slot_of(plan, step), id);
            if (task != NULL && task->port.missing == 0 && !task->port.released) {
                gw_text_add(text, ", with port \"%s\" of step %" PRIu64 " not released",
                            plan->program.ports.at[id - 1].name, step);
                return;
            }
        }
    }
}

static void check_peers(void *context)
{
    const gw_plan *plan = ((const goal *)context)->plan;
    gw_poll_check_halts(plan->comm, (gw_halt){plan->first_tag, plan->retired}, plan->name);
}

static gw_waiting waiting_for(goal *g)
{
    return (gw_waiting){
        g->plan->comm, g->plan->timeout, is_reached, describe_goal, g, .on_silence = check_peers};
}

static gw_status result_of(const gw_plan *plan, uint64_t step)
{
    return step >= plan->error_step ? gw_error_raise(&plan->error) : GW_OK;
}

static gw_status reach(goal g)
{
    const gw_waiting waiting = waiting_for(&g);
    if (g.step >= g.plan->retired)
        gw_wait(&waiting);
    return result_of(g.plan, g.step);
}

gw_status gw_plan_drain(gw_plan *plan)
{
    if (plan->retired == plan->started)
        return GW_OK;
    const bool reported = plan->error.status != GW_OK;
    const gw_status status = reach((goal){plan, plan->started - 1, .draining = true});
    return reported ? GW_OK : status;
}

/* The public calls */

static gw_status check_step(const gw_plan *plan, uint64_t step)
{
    if (plan == NULL)
        return gw_fail(GW_ERR_ARGUMENT, "plan is NULL");
    if (step >= plan->started)
        return gw_fail(GW_ERR_STATE, "step %" PRIu64 " of %s has not been started", step,
                       plan->name);
    return GW_OK;
}

static gw_status check_waitable(const gw_plan *plan, uint64_t step)
{
    const gw_status status = check_step(plan, step);
    return status == GW_OK ? gw_mpi_check() : status;
}

static gw_status find_port(const gw_plan *plan, uint64_t step, gw_port port, gw_task **task)
{
    const bool known = port.id >= 1 && (size_t)port.id <= plan->program.ports.count;

    *task = known ? port_task(slot_of(plan, step), (size_t)port.id) : NULL;
    if (*task == NULL)
        return gw_fail(GW_ERR_ARGUMENT, "the port is not one of rank %d's in %s", plan->comm->rank,
                       plan->name);
    /* The ports of a step that has gone wrong release themselves. */
    if (step + plan->depth < plan->started ||
        ((*task)->port.released && !gw_slot_is_void((*task)->slot)))
        return gw_fail(GW_ERR_STATE, "port \"%s\" of step %" PRIu64 " has been released already",
                       plan->program.ports.at[port.id - 1].name, step);
    return GW_OK;
}

void gw_plan_follow_caller(gw_plan *plan)
{
    plan->follows = true;
    if (plan->lane == NULL)
        return;
    const gw_status status =
        gw_device_follow(plan->device, plan->lane->stream, gw_callers_stream());
    if (status != GW_OK)
        gw_comm_fail(plan->comm, status, true);
}

static gw_status prepare_step(gw_plan *plan)
{
    if (plan == NULL)
        return gw_fail(GW_ERR_ARGUMENT, "plan is NULL");
    gw_status status = gw_comm_check(plan->comm);
    if (status == GW_OK && plan->error.status != GW_OK)
        status = gw_fail(GW_ERR_STATE, "the plan can only be destroyed: %s", plan->error.text);
    if (status == GW_OK && plan->started >= plan->depth)
        status = reach((goal){plan, plan->started - plan->depth});
    if (status == GW_OK)
        status = gw_cells_rebind(plan);
    if (status == GW_OK && !plan->follows)
        gw_plan_follow_caller(plan);
    plan->follows = false;
    return status;
}

gw_status gw_plan_start(gw_plan *plan, uint64_t *step)
{
    const gw_status status = prepare_step(plan);
    if (status != GW_OK)
        return status;

    if (step != NULL)
        *step = plan->started;
    gw_plan_launch(plan, (gw_kernel){0});
    /* Without a background thread, this is the last chance to post before the caller is back. */
    gw_transport_progress();
    return GW_OK;
}

gw_status gw_plan_run(gw_plan *plan)
{
    const gw_status status = prepare_step(plan);
    return status == GW_OK ? reach((goal){plan, open_step(plan, (gw_kernel){0})->step}) : status;
}

gw_status gw_plan_wait(gw_plan *plan, uint64_t step)
{
    const gw_status status = check_waitable(plan, step);
    return status == GW_OK ? reach((goal){plan, step}) : status;
}

gw_status gw_plan_test(gw_plan *plan, uint64_t step, int *done)
{
    const gw_status status =
        done != NULL ? check_waitable(plan, step) : gw_fail(GW_ERR_ARGUMENT, "done is NULL");
    if (status != GW_OK)
        return status;

    goal g = {plan, step};
    const gw_waiting waiting = waiting_for(&g);
    *done = gw_wait_once(&waiting, &plan->watch);
    return *done ? result_of(plan, step) : GW_OK;
}

gw_status gw_plan_acquire(gw_plan *plan, uint64_t step, gw_port port)
{
    gw_task *task = NULL;
    gw_status status = check_waitable(plan, step);

    if (status == GW_OK)
        status = find_port(plan, step, port, &task);
    return status == GW_OK ? reach((goal){plan, step, task}) : status;
}

gw_status gw_plan_release(gw_plan *plan, uint64_t step, gw_port port)
{
    gw_task *task = NULL;
    gw_status status = check_step(plan, step);

    if (status == GW_OK)
        status = find_port(plan, step, port, &task);
    if (status == GW_OK)
        gw_task_return_port(task);
    return status;
}
