/* Queueing a phase: its kernels as one launch, and adjacent messages as one copy. */
#include "graphs/compile/call_cuda.h"
#include "runtime/cuda/gpu_plan.h"
#include "runtime/memory.h"
#include "runtime/trace/trace.h"

/* Unused room that a copy crosses, since the bus takes less time for that than for another. */
static const size_t LONGEST_GAP = (size_t)64 << 10;

/* Messages that lie side by side both on the host and on the GPU. */
typedef struct run {
    char *to;
    const char *from;
    size_t bytes, room;
    bool uploads;
} run;

typedef struct launcher {
    gw_slot *slot;
    gw_memory in;
    run pending;
    int *report; /* of the present member */
} launcher;

static void queue_run(launcher *l)
{
    const run r = l->pending;

    l->pending = (run){0};
    if (r.bytes == 0)
        return;
    gw_memory_flush(l->in);
    const gw_span span = gw_span_begin(l->in.comm, l->in.device, l->in.stream);
    gw_memory_accept(l->in,
                     gw_cuda.copy(l->in.device->ordinal, l->in.stream, r.to, r.from, r.bytes));
    gw_span_end_copy(&span, r.uploads ? "copy from host" : "copy to host", l->slot->plan->tensors,
                     l->slot->step, r.bytes);
}

static void copy(launcher *l, const gw_job *job)
{
    const gw_program *program = &l->slot->plan->program;
    const gw_use *uses = &program->uses.at[job->first];
    const gw_cell *to = &program->cells.at[uses[0].cell];
    const run next = {
        gw_cell_address(l->slot, uses[0].cell), gw_cell_address(l->slot, uses[1].cell),
        gw_program_copy(program, job, l->slot->lengths), gw_round_up(to->bytes, GW_CELL_ALIGNMENT),
        program->cells.at[uses[1].cell].storage == GW_PINNED};
    run *r = &l->pending;

    if (to->bytes == 0)
        return;
    if (!next.uploads && to->storage != GW_PINNED) {
        queue_run(l);
        gw_memory_copy(l->in, next.to, next.from, next.bytes);
    } else if (r->room > 0 && next.to == r->to + r->room && next.from == r->from + r->room &&
               r->room - r->bytes <= LONGEST_GAP) {
        r->bytes = r->room + next.bytes;
        r->room += next.room;
    } else {
        queue_run(l);
        *r = next;
    }
}

static int launch(gw_call *call, void *context)
{
    launcher *l = context;
    gw_launch_target target = {gw_cuda.launchers, gw_memory_queue(l->in)};
    void *previous;

    target.queue.workspace = l->slot->plan->gpu_plan->workspace;
    target.queue.report = l->report;
    call->memory = &l->in;
    if (!gw_memory_enter(l->in, &previous))
        return 0;
    const int result = gw_call_launch(call, &target);
    gw_memory_leave(l->in, previous, target.error, call->kernel->name);
    return result;
}

void gw_phase_launch(const gw_task *task)
{
    gw_slot *slot = task->slot;
    gw_plan *plan = slot->plan;
    const uint32_t end = task->job->first_member + task->job->members;
    gw_cuda_batch batch;
    launcher l = {slot, gw_memory_batched(gw_plan_memory(plan), &batch)};

    pthread_mutex_lock(&plan->gpu_plan->launching);
    for (uint32_t i = task->job->first_member; i < end && !gw_slot_is_void(slot); i++) {
        const gw_task member = {slot, &plan->program.members.at[i]};
        if (member.job->kind == GW_JOB_COPY) {
            copy(&l, member.job);
        } else if (member.job->id != slot->omitted.id) {
            queue_run(&l);
            l.report = &gw_slot_reports(slot)[i];
            gw_task_call(&member, launch, &l);
        }
    }
    queue_run(&l);
    gw_memory_flush(l.in);
    gw_gpu_plan_note(task);
    pthread_mutex_unlock(&plan->gpu_plan->launching);
}

void gw_phases_collect_reports(gw_slot *slot)
{
    const gw_program *program = &slot->plan->program;
    const int *reports = gw_slot_reports(slot);

    for (size_t i = 0; i < program->members.count; i++)
        if (reports[i] != 0)
            gw_task_blame(&(gw_task){slot, &program->members.at[i]}, reports[i]);
}
