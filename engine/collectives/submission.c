/*
 * The allreduce of a StarPU handle: a step that the engine's queue starts once the ranks agree, the
 * handle has been acquired, and the name's last step has ended.
 *
 * The ranks negotiate at the call, in the order of all their collective calls. A step has its
 * plan's tags to itself and holds no worker while it waits, so each rank starts it when it can.
 */
#include "collectives/submission.h"

#include "base/dtype.h"
#include "collectives/invocation.h"
#include "runtime/starpu/data.h"
#include "runtime/trace/trace.h"

#include <gradweave/starpu.h>

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct gw_submission {
    gw_launch launch;
    gw_engine *engine;
    gw_named *named;
    gw_negotiation *negotiation;
    gw_data data;
    double timeout;

    atomic_int local_blocks;    /* the handle, and the name's last submission */
    int blocks;                 /* being ready, and the negotiation; under the queue's lock */
    struct gw_submission *next; /* of the name; likewise */
    LIST_ENTRY(gw_submission) among_ready;
} submission;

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
    submission *s = context;
    gw_engine *engine = s->engine;
    gw_plan *plan = s->named->plan;

    plan->on_end = NULL;
    gw_plan_retire(plan, step);
    const bool failed = plan->error.status != GW_OK;
    if (failed) {
        gw_comm_abort(engine->comm, gw_error_raise(&plan->error));
        gw_trace_rescue(engine->comm);
        spoil(&s->data);
    } else if (has_gaps(&s->data)) {
        unpack(s->named, &s->data);
    }

    pthread_mutex_lock(&engine->queue.lock);
    LIST_REMOVE(s, among_ready);
    engine->submissions.any_failed |= failed;
    engine->submissions.pending--;
    if (s->next == NULL)
        s->named->last_submission = NULL;
    pthread_mutex_unlock(&engine->queue.lock);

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
static void unblock(submission *s)
{
    gw_queue *queue = &s->engine->queue;

    if (--s->blocks > 0)
        return;
    gw_queue_push(queue, GW_FIFO_EXPRESS, &s->launch);
    gw_queue_run(queue);
}

/* The plan stays on the host, which StarPU says that the values are on. */
static void bind_plan(submission *s)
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
    submission *s = context;
    gw_engine *engine = s->engine;

    if (--s->local_blocks > 0)
        return;
    bind_plan(s);
    engine->comm->activity++;
    pthread_mutex_lock(&engine->queue.lock);
    LIST_INSERT_HEAD(&engine->submissions.ready, s, among_ready);
    unblock(s);
    pthread_mutex_unlock(&engine->queue.lock);
}

static void note_acquisition(void *context)
{
    unblock_locally(context);
    gw_progress_assist();
}

static void note_decision(void *context, gw_status status, uint64_t unused)
{
    submission *s = context;
    gw_engine *engine = s->engine;

    (void)unused;
    /* The call has returned, and the tasks that need the result cannot be taken back. */
    if (status != GW_OK)
        gw_comm_abort(engine->comm, status);
    gw_negotiation_return(engine->comm, s->negotiation);
    pthread_mutex_lock(&engine->queue.lock);
    unblock(s);
    pthread_mutex_unlock(&engine->queue.lock);
}

/* Waiting */

/* The caller waits in StarPU, where it would hear of no timeout and no peer's abort. */
static void keep_watch(void *context)
{
    gw_engine *engine = context;
    gw_waiting waiting = {engine->comm, DBL_MAX, .is_busy = gw_tasks_are_ready};
    const submission *first = NULL;
    gw_text title;

    pthread_mutex_lock(&engine->queue.lock);
    for (submission *s = LIST_FIRST(&engine->submissions.ready); s != NULL;
         s = LIST_NEXT(s, among_ready))
        if (s->timeout <= waiting.timeout)
            waiting.timeout = (first = s)->timeout;
    if (first != NULL) {
        title = gw_signature_title(&first->named->signature);
        waiting.what = title.chars;
    }
    pthread_mutex_unlock(&engine->queue.lock);
    if (first != NULL)
        gw_keep_watch(&waiting, &engine->submissions.watch);
}

static bool name_is_idle(void *named)
{
    return ((const gw_named *)named)->last_submission == NULL;
}

static bool engine_is_idle(void *context)
{
    gw_engine *engine = context;

    pthread_mutex_lock(&engine->queue.lock);
    const bool idle = engine->submissions.pending == 0 && !engine->queue.running;
    pthread_mutex_unlock(&engine->queue.lock);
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

gw_status gw_submissions_await_all(gw_engine *engine)
{
    await(engine->comm, engine_is_idle, engine);
    return engine->submissions.any_failed ? gw_comm_status(engine->comm) : GW_OK;
}

/* The call */

/* Takes `s`. Its negotiation is NULL if the ranks have agreed already. */
static void submit(submission *s)
{
    gw_engine *engine = s->engine;
    gw_named *named = s->named;
    const bool negotiates = s->negotiation != NULL;

    if (engine->submissions.watchdog.poll == NULL) {
        engine->submissions.watchdog = (gw_watchdog){keep_watch, engine};
        gw_watchdog_add(&engine->submissions.watchdog);
    }
    pthread_mutex_lock(&engine->queue.lock);
    submission *last = atomic_exchange(&named->last_submission, s);
    if (last != NULL)
        last->next = s;
    s->local_blocks = 1 + (last != NULL);
    s->blocks = 1 + negotiates;
    engine->submissions.pending++;
    pthread_mutex_unlock(&engine->queue.lock);

    /* As for a rank on a GPU, a peer in gw_allreduce() lets no payload ride on the negotiation. */
    if (negotiates)
        gw_negotiation_start(s->negotiation, engine->comm, &named->signature, s->timeout, true,
                             note_decision, s);
    /* Last, since at StarPU's limit of submitted tasks it may wait for this very exchange. */
    gw_data_acquire(&s->data, note_acquisition, s);
}

/* Sets the call's type and count, and `*text` to options that free() takes. */
static gw_status read_handle(gw_invocation *call, gw_handle handle, gw_data *data, char **text)
{
    if (!call->engine->comm->transport->concurrent || !gw_progress_has_thread())
        return gw_fail(GW_ERR_UNSUPPORTED, "an exchange among StarPU's tasks needs a thread of its "
                                           "own; ask MPI_Init_thread for MPI_THREAD_MULTIPLE");
    GW_TRY(gw_data_describe(handle, data));
    call->c.type = data->type;
    call->c.count = data->rows * data->columns;
    if (!data->is_matrix)
        return GW_OK;
    if (asprintf(text, "shape=%zux%zu %s", data->rows, data->columns,
                 call->text != NULL ? call->text : "") < 0) {
        *text = NULL;
        return gw_fail_memory("options");
    }
    call->text = *text;
    return GW_OK;
}

gw_status gw_starpu_allreduce(gw_engine *engine, const char *name, starpu_data_handle_t handle,
                              const char *options)
{
    GW_TRY(gw_engine_check(engine));

    gw_invocation call = {engine, {GW_ALLREDUCE, GW_F32}, name, .text = options, .unbound = true};
    gw_reading reading;
    gw_data data = {0};
    gw_error error = {0};
    char *text = NULL;
    submission *made = malloc(sizeof *made);
    gw_negotiation *negotiation = gw_negotiation_take(engine->comm);

    const gw_signature title = gw_signature_make("gw_starpu_allreduce", name);
    gw_status status = made != NULL && negotiation != NULL
                           ? read_handle(&call, handle, &data, &text)
                           : gw_fail_memory("an exchange");
    gw_error_keep(&error, gw_signature_blame(&title, status));
    gw_error_keep(&error, gw_invocation_read(&call, &reading));

    /* A name's first call waits for the other ranks, and so does a wrong one. */
    status = gw_error_raise(&error);
    if (status != GW_OK || reading.named == NULL) {
        gw_negotiation_return(engine->comm, negotiation);
        negotiation = NULL;
        status = gw_invocation_agree(&call, &reading, status);
    } else {
        gw_invocation_bind(&call, &reading);
    }
    free(text);
    if (status != GW_OK || made == NULL) {
        free(made);
        return status;
    }
    *made = (submission){{launch_at_once, reading.named->plan},
                         engine,
                         reading.named,
                         negotiation,
                         data,
                         reading.options.timeout};
    submit(made);
    return GW_OK;
}
