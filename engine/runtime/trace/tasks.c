/*
 * The application's own StarPU tasks in a trace.
 *
 * StarPU tells only its scheduling policy when a task begins and ends, so these hooks go in front
 * of the policy's own. They stay until StarPU ends, since a worker may be about to call one.
 */
#include "base/clock.h"
#include "runtime/trace/internal.h"

#include <starpu.h>

typedef void (*hook)(struct starpu_task *task, unsigned context);

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, gw_trace) traces;
static _Atomic hook policys_before, policys_after;

/* Of this thread's worker. That of a GPU begins a task before the last has ended. */
static _Thread_local int begun;
static _Thread_local double since;

static void before_task(struct starpu_task *task, unsigned context)
{
    if (policys_before != NULL)
        policys_before(task, context);
    if (begun == 0 || starpu_worker_get_type(starpu_worker_get_id()) == STARPU_CPU_WORKER) {
        begun = 0;
        since = gw_now();
    }
    begun++;
}

static void after_task(struct starpu_task *task, unsigned context)
{
    if (begun > 0 && task->name != gw_task_name) {
        const char *name = starpu_task_get_name(task);
        pthread_mutex_lock(&lock);
        for (gw_trace *t = LIST_FIRST(&traces); t != NULL; t = LIST_NEXT(t, among_all))
            gw_span_end_task(&(gw_span){(gw_comm *)t->owner, since}, name != NULL ? name : "task");
        pthread_mutex_unlock(&lock);
    }
    begun -= begun > 0;
    since = gw_now();
    if (policys_after != NULL)
        policys_after(task, context);
}

void gw_trace_follow_tasks(gw_trace *trace)
{
    /* The context has its own copy. */
    struct starpu_sched_policy *policy = starpu_sched_ctx_get_sched_policy(0);

    pthread_mutex_lock(&lock);
    LIST_INSERT_HEAD(&traces, trace, among_all);
    if (policy != NULL && policy->post_exec_hook != after_task) {
        policys_before = policy->pre_exec_hook;
        policys_after = policy->post_exec_hook;
        policy->post_exec_hook = after_task;
        policy->pre_exec_hook = before_task;
    }
    pthread_mutex_unlock(&lock);
}

void gw_trace_leave_tasks(gw_trace *trace)
{
    pthread_mutex_lock(&lock);
    LIST_REMOVE(trace, among_all);
    pthread_mutex_unlock(&lock);
}
