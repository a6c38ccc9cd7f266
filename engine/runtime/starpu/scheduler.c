#include "runtime/starpu/scheduler.h"

#include "base/clock.h"
#include "base/process.h"
#include "runtime/starpu/guest.h"

#include <starpu.h>

/* Less work than this is done by the caller's worker before another thread could wake up. */
static const double WORTH_A_WAKE_BYTES = 256 << 10;

/* Workers look up this often, for work that StarPU gives them without asking the policy. */
static const double DOZE_SECONDS = 0.5;
static const double CLOSING_DOZE_SECONDS = 1e-4;

enum {
    MOST_GPUS = 32
};

typedef struct queue {
    struct starpu_task_list ready[GW_PRIORITIES];
    atomic_int count;
    double bytes;
    gw_wakeup *wakeup; /* of the worker that has it to itself, or of the caller's worker */
} queue;

/* A worker that a thread of ours drives, one iteration at a time. */
typedef struct driven_worker {
    struct starpu_driver driver;
    queue *queue;
    bool wants_task, holds_task;
} driven_worker;

static struct {
    pthread_mutex_t lock;
    pthread_cond_t work;
    queue cpu;
    queue foreign; /* the application's tasks: for background workers that have none of ours */
    queue gpus[MOST_GPUS];
    int gpu_count;

    int threads; /* tasks that may run at once */
    int active;  /* background workers that hold a task */
    bool holds_task[STARPU_NMAXWORKERS];

    bool open, closing;
    driven_worker caller;
    unsigned generation; /* counts the starts of StarPU */
    bool caller_has_owner, caller_works;
} s = {.lock = PTHREAD_MUTEX_INITIALIZER, .work = PTHREAD_COND_INITIALIZER};

static _Thread_local unsigned owned_generation; /* in which this thread owns the caller's worker */
static _Thread_local bool settled;
static _Thread_local driven_worker gpu_worker;

static bool owns_caller_worker(void)
{
    return owned_generation == s.generation;
}

/* NULL for a background worker. */
static driven_worker *own_worker(void)
{
    if (gpu_worker.queue != NULL)
        return &gpu_worker;
    return owns_caller_worker() ? &s.caller : NULL;
}

/* NULL if there is nothing that a background worker may take. */
static queue *background_queue(void)
{
    if (s.cpu.count > 0 && s.active < s.threads - s.caller_works &&
        (!s.caller_works || s.cpu.bytes >= WORTH_A_WAKE_BYTES))
        return &s.cpu;
    return s.foreign.count > 0 && s.active < s.threads ? &s.foreign : NULL;
}

static void unlock_and_wake(void)
{
    const bool wake = background_queue() != NULL;
    pthread_mutex_unlock(&s.lock);
    if (wake)
        pthread_cond_signal(&s.work);
}

/* A task's `flops` field carries the bytes that it touches. */
static struct starpu_task *dequeue(queue *q)
{
    for (int priority = GW_PRIORITIES - 1; priority >= 0; priority--) {
        if (!starpu_task_list_empty(&q->ready[priority])) {
            struct starpu_task *task = starpu_task_list_pop_front(&q->ready[priority]);
            q->count--;
            q->bytes -= task->flops;
            return task;
        }
    }
    return NULL;
}

/* StarPU itself reads `workerid` only for tasks that bypass the policy. */
void gw_scheduler_assign(struct starpu_task *task, int gpu)
{
    task->where = gpu >= 0 ? STARPU_CUDA : STARPU_CPU;
    task->workerid = (unsigned)GW_MAX(gpu, 0);
}

static int push_task(struct starpu_task *task)
{
    const int priority = GW_MIN(GW_MAX(task->priority, 0), GW_PRIORITIES - 1);
    queue *on_cpu = task->name == gw_task_name ? &s.cpu : &s.foreign;
    queue *q = task->where == STARPU_CUDA ? &s.gpus[task->workerid] : on_cpu;

    pthread_mutex_lock(&s.lock);
    starpu_task_list_push_back(&q->ready[priority], task);
    q->count++;
    q->bytes += task->flops;
    starpu_push_task_end(task);
    unlock_and_wake();
    gw_wakeup_signal(q->wakeup);
    return 0;
}

static struct starpu_task *pop_in_background(void)
{
    bool *holds_task = &s.holds_task[starpu_worker_get_id()];

    if (!settled) {
        pthread_setname_np(pthread_self(), "gw-worker");
        gw_thread_wake_promptly();
        settled = true;
    }
    s.active -= *holds_task;
    if (background_queue() == NULL) {
        const double doze = s.closing ? CLOSING_DOZE_SECONDS : DOZE_SECONDS;
        const struct timespec end = gw_timespec(gw_now() + doze);
        pthread_cond_clockwait(&s.work, &s.lock, CLOCK_MONOTONIC, &end);
    }
    queue *q = background_queue();
    *holds_task = q != NULL;
    s.active += *holds_task;
    return *holds_task ? dequeue(q) : NULL;
}

static struct starpu_task *pop_task(unsigned context)
{
    (void)context;
    driven_worker *own = own_worker();
    struct starpu_task *task;

    /* Lets other threads change this worker's state while it sleeps here. */
    starpu_worker_relax_on();
    pthread_mutex_lock(&s.lock);
    if (own != NULL) {
        /* A GPU's driver asks for the next task in the iteration in which it ends the last. */
        task = own->wants_task ? dequeue(own->queue) : NULL;
        own->holds_task |= task != NULL;
        own->wants_task = false;
    } else {
        task = pop_in_background();
    }
    unlock_and_wake();
    starpu_worker_relax_off();
    return task;
}

static void after_task(struct starpu_task *task, unsigned context)
{
    (void)task;
    (void)context;
    if (own_worker() != NULL)
        own_worker()->holds_task = false;
}

static void init_policy(unsigned context)
{
    for (int priority = 0; priority < GW_PRIORITIES; priority++) {
        starpu_task_list_init(&s.cpu.ready[priority]);
        starpu_task_list_init(&s.foreign.ready[priority]);
        for (int gpu = 0; gpu < s.gpu_count; gpu++)
            starpu_task_list_init(&s.gpus[gpu].ready[priority]);
    }
    starpu_sched_ctx_set_min_priority(context, 0);
    starpu_sched_ctx_set_max_priority(context, GW_PRIORITIES - 1);
}

static struct starpu_sched_policy policy = {
    .init_sched = init_policy,
    .push_task = push_task,
    .pop_task = pop_task,
    .post_exec_hook = after_task,
    .policy_name = gw_task_name,
    .policy_description = "priorities, with workers that sleep",
    .worker_type = STARPU_WORKER_LIST,
};

static struct starpu_driver driver_of(int gpu)
{
    return (struct starpu_driver){.type = STARPU_CUDA_WORKER, .id.cuda_id = (unsigned)gpu};
}

void gw_scheduler_configure(struct starpu_conf *conf, int threads, int gpus)
{
    static struct starpu_driver threadless[1 + MOST_GPUS];
    const int background = GW_MAX(GW_MIN(threads, STARPU_MAXCPUS - 1), 1);

    pthread_mutex_lock(&s.lock);
    s.threads = threads;
    s.generation++;
    s.closing = s.caller_has_owner = false;
    /* It comes last: StarPU 1.3 stops waiting for its workers at the first without a thread. */
    s.caller =
        (driven_worker){{.type = STARPU_CPU_WORKER, .id.cpu_id = (unsigned)background}, &s.cpu};
    s.cpu.wakeup = s.foreign.wakeup = &gw_callers_wakeup;
    s.gpu_count = GW_MIN(gpus, MOST_GPUS);
    pthread_mutex_unlock(&s.lock);

    threadless[0] = s.caller.driver;
    for (int gpu = 0; gpu < s.gpu_count; gpu++)
        threadless[1 + gpu] = driver_of(gpu);
    conf->ncuda = s.gpu_count;
    conf->ncpus = background + 1;
    conf->not_launched_drivers = threadless;
    conf->n_not_launched_drivers = 1 + (unsigned)s.gpu_count;
    conf->sched_policy = &policy;
    conf->sched_policy_name = NULL;
}

void gw_scheduler_open(void)
{
    pthread_mutex_lock(&s.lock);
    s.open = true;
    pthread_mutex_unlock(&s.lock);
}

void gw_scheduler_close(void)
{
    pthread_mutex_lock(&s.lock);
    const bool was_used = s.open && s.caller_has_owner;
    s.open = false;
    s.closing = true;
    pthread_mutex_unlock(&s.lock);
    pthread_cond_broadcast(&s.work);
    if (was_used)
        starpu_driver_deinit(&s.caller.driver);
}

bool gw_scheduler_is_in_use(void)
{
    const struct starpu_sched_policy *running = starpu_sched_ctx_get_sched_policy(0);
    return running != NULL && running->push_task == push_task;
}

/* StarPU renames a thread that becomes a worker. */
static void become_worker(void)
{
    char name[16];
    const bool has_name = pthread_getname_np(pthread_self(), name, sizeof name) == 0;

    starpu_driver_init(&s.caller.driver);
    if (has_name)
        pthread_setname_np(pthread_self(), name);
}

bool gw_scheduler_enter(void)
{
    pthread_mutex_lock(&s.lock);
    const bool first = s.open && !s.caller_has_owner;
    if (first) {
        s.caller_has_owner = true;
        owned_generation = s.generation;
    }
    const bool enters = s.open && owns_caller_worker() && !s.caller_works;
    s.caller_works |= enters;
    pthread_mutex_unlock(&s.lock);

    if (first)
        become_worker();
    return enters;
}

void gw_scheduler_leave(void)
{
    pthread_mutex_lock(&s.lock);
    s.caller_works = false;
    unlock_and_wake();
}

static bool run_one(driven_worker *own)
{
    if (own->queue == NULL || own->queue->count == 0)
        return false;
    /* One iteration of the driver takes the task and fetches its data; a later one runs it. */
    own->wants_task = true;
    do
        starpu_driver_run_once(&own->driver);
    while (own->holds_task);
    return true;
}

bool gw_scheduler_run_one(void)
{
    return run_one(&s.caller);
}

bool gw_scheduler_has_gpu(int gpu)
{
    return s.open && gpu < s.gpu_count;
}

void gw_scheduler_adopt_gpu(int gpu, gw_wakeup *wakeup)
{
    s.gpus[gpu].wakeup = wakeup;
    gpu_worker = (driven_worker){driver_of(gpu), &s.gpus[gpu]};
    starpu_driver_init(&gpu_worker.driver);
}

void gw_scheduler_leave_gpu(void)
{
    starpu_driver_deinit(&gpu_worker.driver);
}

bool gw_scheduler_launch_one(void)
{
    return run_one(&gpu_worker);
}
