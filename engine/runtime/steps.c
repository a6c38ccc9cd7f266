/* Starting steps, and waiting for them and their ports. */
#include "base/dtype.h"
#include "runtime/cuda/gpu_plan.h"

#include <inttypes.h>

enum {
    /* Jobs submitted in one poll of a wait, so that the first need not wait for the last. */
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

    if (slot->failure.node != UINT32_MAX)
        gw_slot_make_void(slot);
    slot->cut_short = plan->comm->failed;

    /* Once the step has ended, a plan without a callback may be gone. */
    void (*on_end)(void *, uint64_t) = plan->on_end;
    const uint64_t step = slot->step;
    slot->ended = true;
    if (on_end != NULL)
        on_end(plan->on_end_context, step);
    gw_wakeup_signal(&gw_callers_wakeup);
}

static void merge_failures(const gw_agreement *agreement, const void *from)
{
    gw_kernel_failure *first = agreement->values;

    if (((const gw_kernel_failure *)from)->node < first->node)
        *first = *(const gw_kernel_failure *)from;
}

static void take_outcome(void *context)
{
    gw_slot *slot = context;

    slot->failure = slot->outcome->values[0];
    end_step(slot);
}

static void agree_on_outcome(gw_slot *slot)
{
    static const gw_value_type type = {merge_failures};
    gw_outcome *outcome = slot->outcome;

    if (outcome == NULL) {
        end_step(slot);
        return;
    }
    outcome->values[0] = slot->failure;
    gw_agreement_set(&outcome->agreement, slot->plan->comm,
                     slot->first_tag + slot->plan->tags_per_step - 1, &type, outcome->values,
                     sizeof slot->failure, take_outcome, slot);
    gw_agreement_start(&outcome->agreement);
}

static void leave_gpu(void *last_task)
{
    gw_slot *slot = ((gw_task *)last_task)->slot;

    gw_phases_collect_reports(slot);
    agree_on_outcome(slot);
}

void gw_slot_finish_one(gw_slot *slot)
{
    if (--slot->remaining > 0)
        return;
    if (slot->plan->gpu_plan != NULL)
        gw_gpu_plan_await_all(&slot->tasks[slot->plan->program.jobs.count], leave_gpu);
    else
        agree_on_outcome(slot);
}

static gw_slot *open_step(gw_plan *plan, gw_kernel omitted)
{
    gw_slot *slot = slot_of(plan, plan->started);

    slot->step = plan->started;
    slot->first_tag = plan->first_tag + (int)gw_slot_number(slot) * plan->tags_per_step;
    slot->codec_step = plan->state->steps++;
    slot->negotiation = plan->negotiation;
    plan->negotiation = NULL;
    slot->omitted = omitted;
    slot->submitted = 0;
    slot->is_direct = false;
    slot->remaining = plan->program.jobs.count + 1;
    slot->ended = false;
    slot->failure.node = UINT32_MAX;
    for (size_t id = 1; id <= plan->program.ports.count; id++) {
        gw_task *task = port_task(slot, id);
        if (task == NULL)
            continue;
        task->port.missing = (int)plan->binding.counts[plan->port_jobs[id]];
        task->port.unacquired = task->port.missing;
        task->port.blocks = task->port.missing + 1;
        task->port.released = false;
    }
    plan->started++;
    if (plan->gpu_plan != NULL)
        gw_gpu_plan_open_step(slot);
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
    gw_wakeup_signal(&gw_callers_wakeup);
}

void gw_plan_launch(gw_plan *plan, gw_kernel omitted)
{
    submit(open_step(plan, omitted), SIZE_MAX);
}

void gw_plan_skip_step(gw_plan *plan)
{
    gw_slot *slot = slot_of(plan, plan->started);

    slot->step = plan->started;
    slot->failure.node = UINT32_MAX;
    slot->cut_short = false;
    slot->ended = true;
    plan->started++;
}

void gw_plan_resume_at(gw_plan *plan, uint64_t step)
{
    plan->started = plan->retired = step;
}

/* A send that waits for no other job reads what the call was given. */
void gw_plan_attach_sends(gw_plan *plan)
{
    const gw_program *program = &plan->program;

    /* The step meets a failure again, and reports it. */
    if (gw_cells_rebind(plan) != GW_OK)
        return;
    for (const gw_job *job = program->jobs.at; job < program->jobs.at + program->jobs.count;
         job++) {
        const gw_use *use = &program->uses.at[job->first];
        if (job->kind == GW_JOB_SEND && job->sequence == 0 &&
            program->cells.at[use->cell].storage == GW_CALLER &&
            plan->binding.accesses[job->first].after == 0)
            gw_negotiation_attach(plan->comm, &(gw_message){true, job->peer, 0,
                                                            gw_cell_address(plan->slots, use->cell),
                                                            use->count * gw_dtype_size(use->type)});
    }
}

static gw_status outcome(const gw_slot *slot)
{
    const gw_plan *plan = slot->plan;
    const gw_kernel_failure *failure = &slot->failure;

    if (failure->node != UINT32_MAX)
        return gw_fail(GW_ERR_KERNEL,
                       "step %" PRIu64 " of %s failed: node %" PRIu32
                       " (%s) returned %d on rank %d",
                       slot->step, plan->name, failure->node,
                       plan->program.kernels.at[failure->kernel - 1].name, failure->result,
                       gw_comm_known_as(plan->comm, failure->rank));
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
    gw_slot *latest = slot_of(plan, plan->started - 1);

    if (latest->is_direct)
        gw_direct_advance(latest);
    else
        submit(latest, SUBMIT_BATCH);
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
    gw_check_step_is_coming(plan->comm, (gw_step_id){plan->first_tag, plan->retired}, plan->name);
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

static gw_status wait_for(goal g)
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
    const gw_status status = wait_for((goal){plan, plan->started - 1, .draining = true});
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
    return status == GW_OK ? gw_comm_check_thread(plan->comm) : status;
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
    if (plan->gpu_plan == NULL)
        return;
    const gw_status status =
        gw_device_follow(plan->device, plan->gpu_plan->stream, gw_callers_stream());
    if (status != GW_OK)
        gw_comm_abort(plan->comm, status);
}

gw_status gw_plan_prepare_step(gw_plan *plan)
{
    if (plan == NULL)
        return gw_fail(GW_ERR_ARGUMENT, "plan is NULL");
    GW_TRY(gw_comm_check(plan->comm));
    if (plan->error.status != GW_OK)
        return gw_fail(GW_ERR_STATE, "the plan can only be destroyed: %s", plan->error.text);
    if (plan->started >= plan->depth)
        GW_TRY(wait_for((goal){plan, plan->started - plan->depth}));
    GW_TRY(gw_cells_rebind(plan));
    if (!plan->follows)
        gw_plan_follow_caller(plan);
    plan->follows = false;
    return GW_OK;
}

gw_status gw_plan_start(gw_plan *plan, uint64_t *step)
{
    GW_TRY(gw_plan_prepare_step(plan));

    if (step != NULL)
        *step = plan->started;
    gw_plan_launch(plan, (gw_kernel){0});
    /* Without a background thread, this is the last chance to post before the caller is back. */
    gw_progress_poll();
    return GW_OK;
}

gw_status gw_plan_run(gw_plan *plan)
{
    GW_TRY(gw_plan_prepare_step(plan));

    gw_slot *slot = open_step(plan, (gw_kernel){0});
    if (slot->accesses_ended != NULL && plan->retired == slot->step) {
        gw_direct_open(slot);
        gw_slot_finish_one(slot); /* `remaining` counts a submission to StarPU too */
    }
    return wait_for((goal){plan, slot->step});
}

gw_status gw_plan_wait(gw_plan *plan, uint64_t step)
{
    const gw_status status = check_waitable(plan, step);
    return status == GW_OK ? wait_for((goal){plan, step}) : status;
}

gw_status gw_plan_test(gw_plan *plan, uint64_t step, int *done)
{
    GW_TRY(done != NULL ? check_waitable(plan, step) : gw_fail(GW_ERR_ARGUMENT, "done is NULL"));

    goal g = {plan, step};
    const gw_waiting waiting = waiting_for(&g);
    *done = gw_wait_once(&waiting, &plan->watch);
    return *done ? result_of(plan, step) : GW_OK;
}

gw_status gw_plan_acquire(gw_plan *plan, uint64_t step, gw_port port)
{
    gw_task *task = NULL;

    GW_TRY(check_waitable(plan, step));
    GW_TRY(find_port(plan, step, port, &task));
    return wait_for((goal){plan, step, task});
}

gw_status gw_plan_release(gw_plan *plan, uint64_t step, gw_port port)
{
    gw_task *task = NULL;

    GW_TRY(check_step(plan, step));
    GW_TRY(find_port(plan, step, port, &task));
    gw_task_return_port(task);
    return GW_OK;
}
