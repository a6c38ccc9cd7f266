#include "runtime/starpu/guest.h"

#include "comm/progress.h"

#include <pthread.h>
#include <starpu.h>
#include <stdatomic.h>
#include <string.h>

const char gw_task_name[] = "gradweave";

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static STAILQ_HEAD(, gw_guest_work) ready[GW_PRIORITIES];
static atomic_int ready_count;
static atomic_bool has_task[STARPU_NMAXWORKERS]; /* of the library's, that has yet to begin */
static bool is_throttled, last_worker_has_no_thread;

void gw_guest_open(void)
{
    const struct starpu_sched_policy *policy = starpu_sched_ctx_get_sched_policy(0);

    /* Another copy of the library, such as that of `gradweave run`, may have started StarPU. */
    last_worker_has_no_thread = policy != NULL && policy->policy_name != NULL &&
                                strcmp(policy->policy_name, gw_task_name) == 0;
    is_throttled = starpu_get_env_number("STARPU_LIMIT_MAX_SUBMITTED_TASKS") >= 0 &&
                   starpu_get_env_number("STARPU_LIMIT_MIN_SUBMITTED_TASKS") >= 0;
}

bool gw_guest_run_one(void)
{
    gw_guest_work *work = NULL;

    if (ready_count == 0)
        return false;
    pthread_mutex_lock(&lock);
    for (int priority = GW_PRIORITIES - 1; priority >= 0 && work == NULL; priority--) {
        if ((work = STAILQ_FIRST(&ready[priority])) != NULL) {
            STAILQ_REMOVE_HEAD(&ready[priority], link);
            ready_count--;
        }
    }
    pthread_mutex_unlock(&lock);
    if (work != NULL)
        work->run(work->context);
    return work != NULL;
}

static void run_all(void *buffers[], void *argument)
{
    (void)buffers, (void)argument;
    has_task[starpu_worker_get_id()] = false;
    while (gw_guest_run_one() || gw_progress_assist())
        ;
}

/* StarPU refuses a worker that has lent its core to a parallel one. */
static void submit_to(int worker)
{
    static struct starpu_codelet codelet = {.where = STARPU_CPU, .cpu_funcs = {run_all}};

    if (atomic_exchange(&has_task[worker], true))
        return;
    struct starpu_task *task = starpu_task_create();
    task->cl = &codelet;
    task->name = gw_task_name;
    task->execute_on_a_specific_worker = 1;
    task->workerid = (unsigned)worker;
    task->sched_ctx = 0; /* which has all workers */
    if (starpu_task_submit(task) == 0)
        return;
    task->destroy = 0;
    starpu_task_destroy(task);
    has_task[worker] = false;
}

/* A kernel's end makes others ready, which must not nest. */
static void run_here(void)
{
    static _Thread_local bool is_running;

    if (is_running)
        return;
    is_running = true;
    while (gw_guest_run_one())
        ;
    is_running = false;
}

void gw_guest_submit(gw_guest_work *work, gw_priority priority)
{
    int workers[STARPU_NMAXWORKERS];
    const int count =
        (int)starpu_worker_get_ids_by_type(STARPU_CPU_WORKER, workers, STARPU_NMAXWORKERS);

    pthread_mutex_lock(&lock);
    if (STAILQ_EMPTY(&ready[priority]))
        STAILQ_INIT(&ready[priority]);
    STAILQ_INSERT_TAIL(&ready[priority], work, link);
    ready_count++;
    pthread_mutex_unlock(&lock);

    if (is_throttled) {
        run_here();
        return;
    }
    /* An idle worker takes the work within a few turns of this. */
    for (int i = 0; i < count - last_worker_has_no_thread && ready_count > 0; i++)
        submit_to(workers[i]);
}
