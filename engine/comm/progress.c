#include "comm/progress.h"

#include "base/clock.h"

#include <sched.h>
#include <unistd.h>

/* A waiter polls for a while, then naps for a share of the time it has waited. */
static const double SPIN_SECONDS = 500e-6;
static const double NAP_SHARE = 1.0 / 16;
static const double LONGEST_NAP_SECONDS = 1e-3;
static const double SHORTEST_NAP_SECONDS = 10e-6; /* of the progress thread */
static const double IDLE_SECONDS = 3600;
static const double WATCHDOG_SECONDS = 2e-3; /* between two polls */

/* By then what can finish has, so that an error names only what is stuck. */
static const double SUSPICIOUS_SECONDS = 0.1;

/* Where ranks are threads, waking all at every event would take longer than the work. They nap. */
enum {
    CROWD = 16,
    CROWD_MICROSECONDS = 20 /* for each of the others */
};

static pthread_t background;
static atomic_bool has_background;
static atomic_bool stopping;

/* Recursive, since a watchdog that fails a comm ends work, which runs the caller's callbacks. */
static pthread_mutex_t watchdog_lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static _Atomic(gw_watchdog *) watchdogs;

void gw_watchdog_add(gw_watchdog *watchdog)
{
    pthread_mutex_lock(&watchdog_lock);
    watchdog->next = watchdogs;
    watchdogs = watchdog;
    pthread_mutex_unlock(&watchdog_lock);
}

void gw_watchdog_remove(const gw_watchdog *watchdog)
{
    pthread_mutex_lock(&watchdog_lock);
    gw_watchdog *first = watchdogs;
    gw_watchdog **link = &first;
    while (*link != NULL && *link != watchdog)
        link = &(*link)->next;
    if (*link != NULL)
        *link = watchdog->next;
    watchdogs = first;
    pthread_mutex_unlock(&watchdog_lock);
}

static void poll_watchdogs(void)
{
    static double last;

    if (watchdogs == NULL || pthread_mutex_trylock(&watchdog_lock) != 0)
        return;
    if (gw_now() - last >= WATCHDOG_SECONDS) {
        last = gw_now();
        for (const gw_watchdog *w = watchdogs; w != NULL; w = w->next)
            w->poll(w->context);
    }
    pthread_mutex_unlock(&watchdog_lock);
}

bool gw_progress_poll(void)
{
    return gw_transfers_advance(gw_comm_abort);
}

bool gw_progress_assist(void)
{
    return has_background && gw_progress_poll();
}

void gw_progress_nudge(const gw_comm *comm)
{
    /* Unless it is funneled, another thread might be inside the transport's library. */
    if (comm->transport->funneled && gw_comm_check_thread(comm) == GW_OK)
        while (gw_progress_poll())
            ;
}

/*
 * The core may be the caller's, so this never spins. Its naps start short, and then follow the
 * pace of the messages: longer after one that was in vain, and shorter after one that was not.
 */
static void *run_in_background(void *unused)
{
    double nap = SHORTEST_NAP_SECONDS;

    pthread_setname_np(pthread_self(), "gw-progress");
    gw_thread_wake_promptly();
    for (bool has_napped = false;;) {
        const unsigned signals = gw_progress_wakeup.signals;
        const bool needed = gw_waiting_callers == 0 && gw_transfers_pending();
        if (stopping)
            return unused;

        const bool moved = needed && gw_progress_poll();
        if (needed)
            poll_watchdogs();
        if (has_napped)
            nap *= moved ? 0.7 : 2;
        nap = needed ? GW_MIN(GW_MAX(nap, SHORTEST_NAP_SECONDS), LONGEST_NAP_SECONDS) : 0;
        if (!moved)
            gw_wakeup_sleep(&gw_progress_wakeup, signals, needed ? nap : IDLE_SECONDS);
        has_napped = !moved && signals == gw_progress_wakeup.signals;
    }
}

gw_status gw_progress_start(void)
{
    stopping = false;
    const gw_status status = gw_thread_start(&background, run_in_background, NULL);
    has_background = status == GW_OK;
    return status;
}

void gw_progress_stop(void)
{
    if (!has_background)
        return;
    stopping = true;
    gw_wakeup_signal(&gw_progress_wakeup);
    pthread_join(background, NULL);
    has_background = false;
}

bool gw_progress_has_thread(void)
{
    return has_background;
}

void gw_waiting_describe(const gw_waiting *waiting, gw_text *text)
{
    if (waiting->describe != NULL)
        waiting->describe(waiting->context, text);
    else
        gw_text_add(text, "%s", waiting->what);
}

static void time_out(const gw_waiting *w)
{
    gw_text text = {0};

    gw_text_add(&text, "timed out after %g s in ", w->timeout);
    gw_waiting_describe(w, &text);
    gw_transfers_name_peers(w->comm, &text);
    if (w->comm->fences > 0)
        gw_text_add(&text, ", with work still queued on the GPU or on the caller's stream");
    gw_comm_abort(w->comm, gw_fail(GW_ERR_TIMEOUT, "%s", text.chars));
}

double gw_keep_watch(const gw_waiting *waiting, gw_watch *watch)
{
    const gw_waiting *w = waiting;
    const uint64_t activity = w->comm->activity;
    const double now = gw_now();

    gw_comm_flush_abort(w->comm);
    if (watch->since == 0 || activity != watch->activity)
        *watch = (gw_watch){activity, now, now};
    /* Time in which nobody looked is not silence: several empty polls precede any timeout. */
    watch->since += GW_MAX(now - watch->last - w->timeout / 8, 0);
    watch->last = now;
    const double silence = now - watch->since;
    if (silence > SPIN_SECONDS)
        gw_comm_receive_abort(w->comm);
    if (silence > SUSPICIOUS_SECONDS && w->on_silence != NULL && !w->comm->failed)
        w->on_silence(w->context);
    if (w->is_busy != NULL && w->is_busy())
        watch->excused = silence;
    /* A long kernel of this rank's is not a wait for a peer; its end restarts the clock. */
    if (silence - watch->excused > w->timeout && w->comm->running == 0 &&
        activity == w->comm->activity)
        time_out(w);
    return silence;
}

bool gw_wait_once(const gw_waiting *waiting, gw_watch *watch)
{
    while (!waiting->is_over(waiting->context)) {
        if (!gw_progress_poll()) {
            gw_keep_watch(waiting, watch);
            return false;
        }
    }
    gw_comm_flush_abort(waiting->comm);
    if (waiting->comm->observer != NULL)
        waiting->comm->hooks->wait_ended(waiting->comm);
    return true;
}

void gw_pause(gw_wakeup *wakeup, unsigned signals, double silence, bool may_spin)
{
    if (may_spin && silence < SPIN_SECONDS)
        sched_yield();
    else
        gw_wakeup_sleep(wakeup, signals,
                        GW_MIN(GW_MAX(silence, SPIN_SECONDS) * NAP_SHARE, LONGEST_NAP_SECONDS));
}

/* Waking takes the core from a kernel that runs. If none does, the next waits for the message. */
static double nap_beside_long_kernels(const gw_comm *comm, double silence)
{
    const double nap = silence * NAP_SHARE;

    if (comm->running > 0)
        return 2 * GW_MIN(nap, LONGEST_NAP_SECONDS);
    return GW_MIN(GW_MAX(nap / 8, SPIN_SECONDS * NAP_SHARE), LONGEST_NAP_SECONDS);
}

void gw_progress_until(const gw_waiting *waiting, bool (*work)(void))
{
    gw_watch watch = {0};

    gw_waiting_callers++;
    for (;;) {
        const unsigned signals = gw_callers_wakeup.signals;
        if (waiting->is_over(waiting->context))
            break;
        const bool moved = gw_progress_poll();
        const bool ran = work != NULL && work();
        const double silence = gw_keep_watch(waiting, &watch);
        const int others = gw_waiting_callers - 1;

        poll_watchdogs();
        if (others >= CROWD && !moved && work == NULL) {
            usleep((useconds_t)others * CROWD_MICROSECONDS);
            continue;
        }
        if (moved || ran || signals != gw_callers_wakeup.signals)
            continue;
        /* A waiter that runs no kernel would take the core from the worker that does. */
        if (waiting->polls_only && silence >= SPIN_SECONDS)
            gw_wakeup_sleep(&gw_callers_wakeup, signals,
                            nap_beside_long_kernels(waiting->comm, silence));
        else
            gw_pause(&gw_callers_wakeup, signals, silence,
                     work != NULL || waiting->comm->running == 0);
    }
    gw_comm_flush_abort(waiting->comm);
    if (--gw_waiting_callers == 0 && gw_transfers_pending())
        gw_wakeup_signal(&gw_progress_wakeup);
}

void gw_wait(const gw_waiting *waiting)
{
    if (waiting->comm->hooks != NULL)
        waiting->comm->hooks->wait(waiting);
    else
        gw_progress_until(waiting, NULL);
}

void gw_flag_set(void *flag)
{
    *(atomic_bool *)flag = true;
    gw_wakeup_signal(&gw_callers_wakeup);
}

static bool is_set(void *flag)
{
    return *(atomic_bool *)flag;
}

gw_status gw_flag_wait(gw_comm *comm, atomic_bool *flag, const char *what)
{
    gw_wait(&(gw_waiting){comm, comm->timeout, is_set, NULL, flag, what});
    return gw_comm_status(comm);
}

gw_status gw_agree(gw_comm *comm, int tag, const gw_value_type *type, void *values, size_t bytes,
                   const char *what)
{
    atomic_bool flag = false;
    gw_agreement agreement;

    gw_agreement_set(&agreement, comm, tag, type, values, bytes, gw_flag_set, &flag);
    gw_agreement_start(&agreement);
    return gw_flag_wait(comm, &flag, what);
}
