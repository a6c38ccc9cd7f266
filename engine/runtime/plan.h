/* What a plan is made of. */
#ifndef GW_RUNTIME_PLAN_H
#define GW_RUNTIME_PLAN_H

#include "comm/negotiation.h"
#include "graphs/compile/binding.h"
#include "runtime/bootstrap.h"
#include "runtime/cuda/device.h"
#include "runtime/starpu/guest.h"
#include "runtime/starpu/handles.h"

#include <gradweave/plan.h>

typedef struct gw_slot gw_slot;
typedef struct gw_gpu_plan gw_gpu_plan;

/* A block of memory on one device. Zeroed, it has none. */
typedef struct gw_arena {
    char *data;
    gw_device *device;
    bool sendable; /* the transport may be given addresses in it */
    bool borrowed; /* from the transport */
} gw_arena;

/* What one step of a plan leaves to the next. */
typedef struct gw_state {
    gw_arena memory; /* of the graph's GW_STATE buffers */
    uint64_t steps;  /* that the codecs have counted, for their warm-up and random numbers */
} gw_state;

/* A job in one step. */
typedef struct gw_task {
    gw_slot *slot;
    const gw_job *job;
    union {
        gw_transfer transfer;
        struct {
            atomic_int missing; /* tiles that have not reached the port */
            atomic_int blocks;  /* those, and the caller until it releases */
            atomic_bool released;
            atomic_int unacquired; /* tiles; on a GPU, the last goes on to the fence */
        } port;
        struct { /* in the application's StarPU */
            atomic_int unacquired;
            gw_guest_work work;
        } kernel;
    };
} gw_task;

/* The first of the caller's kernels to fail in a step, on any rank. */
typedef struct gw_kernel_failure {
    uint32_t node; /* UINT32_MAX if none did */
    int32_t rank, kernel, result;
} gw_kernel_failure;

/* How the ranks of a plan whose kernels can fail agree on the end of a step. */
typedef struct gw_outcome {
    gw_agreement agreement;
    gw_kernel_failure values[GW_ROUND_VALUES];
} gw_outcome;

/* What each step in flight has to itself. */
struct gw_slot {
    gw_plan *plan;
    gw_handle *handles; /* by cell; the slots share those that are not per step */
    size_t *lengths;    /* by cell */
    gw_view *views;     /* by use */
    gw_task *tasks;     /* by job, and then one that stands for the step's end */
    int first_tag;

    uint64_t step, codec_step;
    const gw_negotiation *negotiation; /* that may have carried its first messages, or NULL */
    gw_kernel omitted;                 /* the kernel that this step leaves out */
    size_t submitted;                  /* how many of its jobs */
    atomic_size_t remaining;           /* jobs, and one for the submission */
    atomic_bool cut_short;             /* by the comm's failure */
    atomic_bool ended;

    bool is_direct;              /* see direct.c */
    uint64_t begun;              /* a bit for each of its jobs, if so */
    atomic_uint *accesses_ended; /* by cell; NULL unless the program is small */

    gw_kernel_failure failure;
    gw_outcome *outcome; /* NULL unless the program is fallible */
};

struct gw_plan {
    gw_comm *comm;
    char name[2 * GW_NAME_SIZE]; /* as errors call it */
    char *tensors;               /* as a trace calls them; may be NULL */
    double timeout;
    gw_program compiled;
    gw_aliases aliases; /* that its bindings on a GPU have had */
    gw_program program; /* that runs: `compiled` itself, or on a GPU that fused */
    gw_binding binding;
    uint32_t *port_jobs; /* by port id; UINT32_MAX for other ranks' ports */

    gw_device *device;     /* where all its memory is */
    gw_gpu_plan *gpu_plan; /* if that is a GPU */
    bool is_linked;        /* its messages may go direct between GPUs; the same on all ranks */
    bool follows;          /* the next step has been ordered after the caller's stream */
    const gw_negotiation *negotiation; /* for the next step's slot */
    gw_arena scratch;                  /* of all slots */
    gw_state *state;                   /* a borrowed one, or `own_state` */
    gw_state own_state;
    int first_tag, tags_per_step;

    size_t depth;
    gw_slot *slots;
    atomic_uint_fast64_t started;
    uint64_t retired; /* steps whose end the caller has seen */
    gw_watch watch;   /* for gw_plan_test() */

    atomic_uint_fast64_t void_from; /* from this step on, kernels are skipped and sends empty */
    pthread_mutex_t failure_lock;   /* of the slots */
    gw_error error;                 /* of the first retired step that failed */
    uint64_t error_step;

    /* If set, runs on any thread once a step can be retired. The plan must outlive it. */
    void (*on_end)(void *context, uint64_t step);
    /* If set, runs when a GPU has reached a step, whatever the peers do. Steps must not overlap. */
    void (*on_entry)(void *context);
    void *on_end_context; /* of both */

    /* If set on a host plan, may redirect a message from its cell to a copy on a GPU. */
    void (*redirect)(void *context, const gw_job *job, gw_message *message);
    void *redirect_context;
};

/* plan.c */

/*
 * Collective. `status` is this rank's so far, and `graph` is read only if that is GW_OK.
 * The options used are `depth` and `timeout`. The plan starts out on `device`, so that all ranks
 * hear if that has no room.
 *
 * The plan borrows `state`, which is zeroed or is from a plan of the same graph. The owner frees
 * its memory whatever this returns. With NULL, the plan has a state of its own.
 */
gw_status gw_plan_open(gw_comm *comm, gw_status status, const gw_graph *graph, const char *name,
                       const gw_options *options, gw_device *device, gw_state *state,
                       gw_plan **plan);

/* All the memory of a plan with this program: its state, its scratch and its bookkeeping. */
size_t gw_plan_bytes(const gw_program *program, size_t depth);

/* Local. No step may be in flight, and no other work be queued on its memory. */
void gw_plan_free(gw_plan *plan);

/* arena.c */

/* Both make a zeroed arena where the plan's memory is. Free it in any case. */
gw_status gw_arena_allocate(const gw_plan *plan, size_t bytes, gw_arena *arena);
gw_status gw_arena_allocate_scratch(const gw_plan *plan, size_t bytes, gw_arena *arena);

/* No queued work may use the arena, unless that has been given up on. */
void gw_arena_free(const gw_comm *comm, gw_arena arena);

/* Blocks. The two are on different devices. */
gw_status gw_arena_copy(gw_arena to, gw_arena from, size_t bytes);

/* cells.c */

void gw_cells_free(gw_plan *plan);

/* Local, between steps. Moves the plan and its state to `device`. A failure leaves the plan where
 * it was. */
gw_status gw_cells_move(gw_plan *plan, gw_device *device);

/* Local, between steps. Frees the plan's scratch, and takes over another that is as large. */
void gw_cells_replace_scratch(gw_plan *plan, gw_arena scratch);

/* Checks the bound addresses, and moves the plan to their device; if it cannot, the comm fails. */
gw_status gw_cells_rebind(gw_plan *plan);

static inline size_t gw_slot_number(const gw_slot *slot)
{
    return (size_t)(slot - slot->plan->slots);
}

static inline char *gw_slot_scratch(const gw_slot *slot)
{
    return slot->plan->scratch.data + gw_slot_number(slot) * slot->plan->program.scratch_bytes;
}

void *gw_cell_address(const gw_slot *slot, uint32_t cell);

/* jobs.c */

static inline const gw_cell_access *gw_task_accesses(const gw_task *task, uint32_t *count)
{
    const gw_plan *plan = task->slot->plan;
    *count = plan->binding.counts[task->job - plan->program.jobs.at];
    return &plan->binding.accesses[task->job->first];
}

/* Fails the step with a kernel's result. */
void gw_task_blame(const gw_task *task, int result);

/* Voids the step and all later ones. */
void gw_slot_make_void(const gw_slot *slot);

/* Has `run` do a compute job, unless the step is void. On a GPU, the job is a phase's member. */
void gw_task_call(const gw_task *task, gw_kernel_fn run, void *context);

/* Runs a kernel, or queues a phase. */
void gw_task_compute(const gw_task *task);

/* Takes a gw_task. The transfer's end finishes the job. */
void gw_task_start_transfer(void *argument);

/* direct.c */

bool gw_program_is_small(const gw_program *program);

/* In place of submitting the jobs of a small program's step, when no other is in flight. */
void gw_direct_open(gw_slot *slot);

/* Runs whatever is ready. */
void gw_direct_advance(gw_slot *slot);

/* Ends a job's accesses, and counts it as done. */
void gw_direct_finish(const gw_task *task);

/* starpu/tasks.c */

/* Hands a job to StarPU, which runs it when its cells are ready. */
void gw_task_submit(gw_task *task);

/* Gives back the cells that a job has acquired, and counts it as done. */
void gw_task_release_cells(gw_task *task);

/* Lets a step pass a port. False if it had been released before. */
bool gw_task_release_port(gw_task *task);

/* The same for the caller, whose stream may still be using the tiles. */
void gw_task_return_port(gw_task *task);

/* steps.c */

/* Orders the next step after what this thread's stream holds now, whoever starts it. */
void gw_plan_follow_caller(gw_plan *plan);

/* Waits for the next step's slot, and checks the plan and its bindings. */
gw_status gw_plan_prepare_step(gw_plan *plan);

/*
 * Starts the next step, without the nodes of one kernel, from any thread or callback. The plan
 * must be bound, and the step's slot retired.
 */
void gw_plan_launch(gw_plan *plan, gw_kernel omitted);

/* Stands for gw_plan_launch(), on all ranks alike: the step has ended, and `on_end` is not run. */
void gw_plan_skip_step(gw_plan *plan);

/* Makes `step` the next. None may be in flight. */
void gw_plan_resume_at(gw_plan *plan, uint64_t step);

/*
 * For a bound plan on the host: offers the next gw_negotiate() those of the next step's sends that
 * need no kernel. If that succeeds, and no rank is on a GPU, set the plan's `negotiation`.
 */
void gw_plan_attach_sends(gw_plan *plan);

/* Retires the ended steps up to `through`, which has been started. False unless all had ended. */
bool gw_plan_retire(gw_plan *plan, uint64_t through);

/* Counts one of the slot's jobs as done. The slot may be gone when this returns. */
void gw_slot_finish_one(gw_slot *slot);

static inline bool gw_slot_is_void(const gw_slot *slot)
{
    return slot->step >= slot->plan->void_from || slot->plan->comm->failed;
}

/* Waits for every step in flight, releasing their ports. Returns a failure not yet reported. */
gw_status gw_plan_drain(gw_plan *plan);

#endif
