/*
 * The allreduce of a StarPU handle: a step that the engine's queue starts once the ranks agree, the
 * handle has been acquired, and the name's last step has ended.
 *
 * The ranks negotiate at the call, in the order of all their collective calls. A step has its
 * plan's tags to itself and holds no worker while it waits, so each rank starts it when it can.
 */
#include "collectives/submission.h"

#include "base/dtype.h"
#include "runtime/trace/trace.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Values. A plan takes them without gaps, so a matrix that has some goes through a copy. */

static size_t row_bytes(const gw_data *data)
{
    return data->columns * gw_dtype_size(data->type);
}

static char *row_at(const gw_data *data, size_t row)
{
    return data->values + row * data->stride * gw_dtype_size(data->type);
}

static bool has_gaps(const gw_data *data)
{
    return data->rows > 1 && data->columns > 0 && data->stride > data->columns;
}

static gw_status pack(gw_named *named, const gw_data *data)
{
    if (named->packed == NULL && (named->packed = malloc(data->rows * row_bytes(data))) == NULL)
        return gw_fail_memory("a copy of a matrix");
    for (size_t row = 0; row < data->rows; row++)
        memcpy(named->packed + row * row_bytes(data), row_at(data, row), row_bytes(data));
    return GW_OK;
}

static void unpack(const gw_named *named, const gw_data *data)
{
    for (size_t row = 0; row < data->rows; row++)
        memcpy(row_at(data, row), named->packed + row * row_bytes(data), row_bytes(data));
}

/* So that no task takes the rank's own values, or a partial sum, for the result. */
static void spoil(const gw_data *data)
{
    for (size_t row = 0; data->columns > 0 && row < data->rows; row++)
        gw_values_fill(data->type, data->columns, row_at(data, row), NAN);
}

/* The life of a submission. If the engine has failed, it is the same, with a void step. */

static void unblock_locally(void *context);

static void end(void *context, uint64_t step)
{
    gw_submission *s = context;
    gw_submissions *all = s->all;
    gw_plan *plan = s->named->plan;

    plan->on_end = NULL;
    gw_plan_retire(plan, step);
    const bool failed = plan->error.status != GW_OK;
    if (failed) {
        gw_comm_abort(all->comm, gw_error_raise(&plan->error));
        gw_trace_rescue(all->comm);
        spoil(&s->data);
    } else if (has_gaps(&s->data)) {
        unpack(s->named, &s->data);
    }

    pthread_mutex_lock(&all->queue->lock);
    LIST_REMOVE(s, among_ready);
    all->any_failed |= failed;
    all->pending--;
    if (s->next == NULL)
        s->named->last_submission = NULL;
    pthread_mutex_unlock(&all->queue->lock);

    /* The engine may be gone by now, unless there is a next one. */
    if (s->next != NULL)
        unblock_locally(s->next);
    gw_data_release(&s->data);
    free(s);
}

static gw_launch_action launch_at_once(gw_launch *launch)
{
    (void)launch;
    return GW_LAUNCH_LAST;
}

/* Needs the queue's lock. Only what can start joins the queue, so that it holds up no other. */
static void unblock(gw_submission *s)
{
    gw_queue *queue = s->all->queue;

    if (--s->blocks > 0)
        return;
    gw_queue_push(queue, GW_FIFO_EXPRESS, &s->launch);
    gw_queue_run(queue);
}

/* The plan stays on the host, which StarPU says that the values are on. */
static void bind_plan(gw_submission *s)
{
    gw_named *named = s->named;
    gw_plan *plan = named->plan;

    gw_status status = gw_data_locate(&s->data);
    if (status == GW_OK && has_gaps(&s->data))
        status = pack(named, &s->data);
    void *values = has_gaps(&s->data) && status == GW_OK ? named->packed : s->data.values;

    gw_plan_bind(plan, named->buffers.in, values);
    gw_plan_bind(plan, named->buffers.out, values);
    if (plan->binding.stale && gw_binding_resolve(&plan->program, &plan->binding) != GW_OK)
        status = GW_ERR_ARGUMENT;
    if (status != GW_OK)
        gw_comm_abort(plan->comm, gw_signature_blame(&named->signature, status));
    plan->on_end = end;
    plan->on_end_context = s;
}

static void unblock_locally(void *context)
{
    gw_submission *s = context;
    gw_submissions *all = s->all;

    if (--s->local_blocks > 0)
        return;
    bind_plan(s);
    all->comm->activity++;
    pthread_mutex_lock(&all->queue->lock);
    LIST_INSERT_HEAD(&all->ready, s, among_ready);
    unblock(s);
    pthread_mutex_unlock(&all->queue->lock);
}

static void note_acquisition(void *context)
{
    unblock_locally(context);
    gw_progress_assist();
}

static void note_decision(void *context, gw_status status, uint64_t unused)
{
    gw_submission *s = context;
    gw_submissions *all = s->all;

    (void)unused;
    /* The call has returned, and the tasks that need the result cannot be taken back. */
    if (status != GW_OK)
        gw_comm_abort(all->comm, status);
    gw_negotiation_return(all->comm, s->negotiation);
    pthread_mutex_lock(&all->queue->lock);
    unblock(s);
    pthread_mutex_unlock(&all->queue->lock);
}

/* Waiting */

/* The caller waits in StarPU, where it would hear of no timeout and no peer's abort. */
static void keep_watch(void *context)
{
    gw_submissions *all = context;
    gw_waiting waiting = {all->comm, DBL_MAX, .is_busy = gw_tasks_are_ready};
    const gw_submission *first = NULL;
    gw_text title;

    pthread_mutex_lock(&all->queue->lock);
    for (gw_submission *s = LIST_FIRST(&all->ready); s != NULL; s = LIST_NEXT(s, among_ready))
        if (s->timeout <= waiting.timeout)
            waiting.timeout = (first = s)->timeout;
    if (first != NULL) {
        title = gw_signature_title(&first->named->signature);
        waiting.what = title.chars;
    }
    pthread_mutex_unlock(&all->queue->lock);
    if (first != NULL)
        gw_keep_watch(&waiting, &all->watch);
}

static bool name_is_idle(void *named)
{
    return ((const gw_named *)named)->last_submission == NULL;
}

static bool all_are_idle(void *context)
{
    gw_submissions *all = context;

    pthread_mutex_lock(&all->queue->lock);
    const bool idle = all->pending == 0 && !all->queue->running;
    pthread_mutex_unlock(&all->queue->lock);
    return idle;
}

/* The timeout is the watchdog's business. */
static void await(gw_comm *comm, bool (*is_idle)(void *), void *context)
{
    if (is_idle(context))
        return;
    const gw_status status = gw_comm_check_thread(comm);
    if (status != GW_OK)
        gw_comm_fail(comm, status);
    gw_wait(&(gw_waiting){comm, DBL_MAX, is_idle, NULL, context, "gw_starpu_allreduce"});
}

void gw_submissions_await(const gw_named *named)
{
    if (named != NULL)
        await(named->state.comm, name_is_idle, (void *)named);
}

gw_status gw_submissions_await_all(gw_submissions *all)
{
    await(all->comm, all_are_idle, all);
    return all->any_failed ? gw_comm_status(all->comm) : GW_OK;
}

void gw_submit(gw_submission *s)
{
    gw_submissions *all = s->all;
    gw_named *named = s->named;
    const bool negotiates = s->negotiation != NULL;

    s->launch = (gw_launch){launch_at_once, named->plan};
    if (all->watchdog.poll == NULL) {
        all->watchdog = (gw_watchdog){keep_watch, all};
        gw_watchdog_add(&all->watchdog);
    }
    pthread_mutex_lock(&all->queue->lock);
    gw_submission *last = atomic_exchange(&named->last_submission, s);
    if (last != NULL)
        last->next = s;
    s->local_blocks = 1 + (last != NULL);
    s->blocks = 1 + negotiates;
    all->pending++;
    pthread_mutex_unlock(&all->queue->lock);

    /* As for a rank on a GPU, a peer in gw_allreduce() lets no payload ride on the negotiation. */
    if (negotiates)
        gw_negotiation_start(s->negotiation, all->comm, &named->signature, s->timeout, true,
                             note_decision, s);
    /* Last, since at StarPU's limit of submitted tasks it may wait for this very exchange. */
    gw_data_acquire(&s->data, note_acquisition, s);
}
