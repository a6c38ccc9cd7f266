#include "runtime/scheduler.h"

#include "graphs/graph.h"
#include "runtime/bell.h"

/* Less work than this is done by the seat before another thread could wake up. */
static const double WORTH_A_WAKE_BYTES = 256 << 10;

/* Workers look up this often, for work that StarPU gives them without asking the policy. */
static const double DOZE_SECONDS = 0.5;
static const double CLOSING_DOZE_SECONDS = 1e-4;

static struct {
    pthread_mutex_t lock;
    pthread_cond_t work;
    struct starpu_task_list ready[GW_PRIORITIES];
    atomic_int queued;
    double queued_bytes;

    int threads; /* tasks that may run at once */
    int active;  /* background workers that hold a task */
    bool holds_task[STARPU_NMAXWORKERS];

    bool open, closing;
    struct starpu_driver seat;
    unsigned generation; /* counts the starts of StarPU */
    bool seat_has_owner, seated;
    bool seat_holds_task; /* touched only from the seat */
} s = {.lock = PTHREAD_MUTEX_INITIALIZER, .work = PTHREAD_COND_INITIALIZER};

static _Thread_local unsigned seat_generation; /* in which this thread owns the seat */
static _Thread_local bool named;

static bool owns_seat(void)
{
    return seat_generation == s.generation;
}

static bool background_may_take(void)
{
    if (s.queued == 0 || s.active >= s.threads - s.seated)
        return false;
    return !s.seated || s.queued_bytes >= WORTH_A_WAKE_BYTES;
}

static void unlock_and_wake(void)
{
    const bool wake = background_may_take();
    pthread_mutex_unlock(&s.lock);
    if (wake)
        pthread_cond_signal(&s.work);
}

/* A task's `flops` field carries the bytes that it touches. */
static struct starpu_task *dequeue(void)
{
    for (int priority = GW_PRIORITIES - 1; priority >= 0; priority--) {
        if (!starpu_task_list_empty(&s.ready[priority])) {
            struct starpu_task *task = starpu_task_list_pop_front(&s.ready[priority]);
            s.queued--;
            s.queued_bytes -= task->flops;
            return task;
        }
    }
    return NULL;
}

static int push_task(struct starpu_task *task)
{
    const int priority = GW_MIN(GW_MAX(task->priority, 0), GW_PRIORITIES - 1);

    pthread_mutex_lock(&s.lock);
    starpu_task_list_push_back(&s.ready[priority], task);
    s.queued++;
    s.queued_bytes += task->flops;
    starpu_push_task_end(task);
    unlock_and_wake();
    gw_bell_ring(&gw_callers_bell);
    return 0;
}

static struct starpu_task *pop_in_background(void)
{
    bool *holds_task = &s.holds_task[starpu_worker_get_id()];

    if (!named)
        named = pthread_setname_np(pthread_self(), "gw-worker") == 0;
    s.active -= *holds_task;
    if (!background_may_take())
        gw_cond_wait_for(&s.work, &s.lock, s.closing ? CLOSING_DOZE_SECONDS : DOZE_SECONDS);
    *holds_task = background_may_take();
    s.active += *holds_task;
    return *holds_task ? dequeue() : NULL;
}

static struct starpu_task *pop_task(unsigned context)
{
    (void)context;
    struct starpu_task *task;

    /* Lets other threads change this worker's state while it sleeps here. */
    starpu_worker_relax_on();
    pthread_mutex_lock(&s.lock);
    if (owns_seat()) {
        task = dequeue();
        s.seat_holds_task = task != NULL;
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
    if (owns_seat())
        s.seat_holds_task = false;
}

static void init_policy(unsigned context)
{
    for (int priority = 0; priority < GW_PRIORITIES; priority++)
        starpu_task_list_init(&s.ready[priority]);
    starpu_sched_ctx_set_min_priority(context, 0);
    starpu_sched_ctx_set_max_priority(context, GW_PRIORITIES - 1);
}

static struct starpu_sched_policy policy = {
    .init_sched = init_policy,
    .push_task = push_task,
    .pop_task = pop_task,
    .post_exec_hook = after_task,
    .policy_name = "gradweave",
    .policy_description = "priorities, with workers that sleep",
    .worker_type = STARPU_WORKER_LIST,
};

void gw_scheduler_configure(struct starpu_conf *conf, int threads)
{
    const int background = GW_MAX(GW_MIN(threads, STARPU_MAXCPUS - 1), 1);

    pthread_mutex_lock(&s.lock);
    s.threads = threads;
    s.generation++;
    s.closing = s.seat_has_owner = false;
    /* The seat comes last: StarPU 1.3 stops waiting for its workers at the first without a thread.
     */
    s.seat = (struct starpu_driver){.type = STARPU_CPU_WORKER, .id.cpu_id = (unsigned)background};
    pthread_mutex_unlock(&s.lock);

    conf->ncpus = background + 1;
    conf->not_launched_drivers = &s.seat;
    conf->n_not_launched_drivers = 1;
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
    const bool was_used = s.open && s.seat_has_owner;
    s.open = false;
    s.closing = true;
    pthread_mutex_unlock(&s.lock);
    pthread_cond_broadcast(&s.work);
    if (was_used)
        starpu_driver_deinit(&s.seat);
}

/* StarPU renames a thread that becomes a worker. */
static void become_worker(void)
{
    char name[16];
    const bool has_name = pthread_getname_np(pthread_self(), name, sizeof name) == 0;

    starpu_driver_init(&s.seat);
    if (has_name)
        pthread_setname_np(pthread_self(), name);
}

bool gw_scheduler_sit(void)
{
    pthread_mutex_lock(&s.lock);
    const bool first = s.open && !s.seat_has_owner;
    if (first) {
        s.seat_has_owner = true;
        seat_generation = s.generation;
    }
    const bool sits = s.open && owns_seat() && !s.seated;
    s.seated |= sits;
    pthread_mutex_unlock(&s.lock);

    if (first)
        become_worker();
    return sits;
}

void gw_scheduler_stand(void)
{
    pthread_mutex_lock(&s.lock);
    s.seated = false;
    unlock_and_wake();
}

bool gw_scheduler_run_one(void)
{
    if (s.queued == 0)
        return false;
    /* One turn of the driver takes the task and fetches its data; a later one runs it. */
    do
        starpu_driver_run_once(&s.seat);
    while (s.seat_holds_task);
    return true;
}
