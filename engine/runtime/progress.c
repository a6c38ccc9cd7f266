#include "runtime/progress.h"

#include "base/clock.h"
#include "runtime/starpu/scheduler.h"
#include "runtime/starpu/session.h"
#include "runtime/trace/trace.h"
#include "transport/transport.h"

#include <sched.h>

/* A waiter polls for a while, then naps for a share of the time it has waited. */
static const double SPIN_SECONDS = 500e-6;
static const double NAP_SHARE = 1.0 / 16;
static const double LONGEST_NAP_SECONDS = 1e-3;
static const double IDLE_SECONDS = 3600;

/* By then what can finish has, so that an error names only what is stuck. */
static const double SUSPICIOUS_SECONDS = 0.1;

static gw_bell background_bell = GW_BELL_INIT;
static pthread_t background;
static bool has_background;
static atomic_bool stopping;
static atomic_int waiters;

void gw_progress_wake(void)
{
    gw_bell_ring(waiters > 0 ? &gw_callers_bell : &background_bell);
}

void gw_progress_nudge(void)
{
    int level = MPI_THREAD_MULTIPLE;
    int is_main = 0;
    int finalized = 0;

    MPI_Finalized(&finalized);
    if (has_background || finalized)
        return;
    /* At MPI_THREAD_SERIALIZED another thread might be inside MPI. */
    MPI_Query_thread(&level);
    MPI_Is_thread_main(&is_main);
    while (level <= MPI_THREAD_FUNNELED && is_main && gw_transport_progress())
        ;
}

static void *run_in_background(void *unused)
{
    pthread_setname_np(pthread_self(), "gw-progress");
    for (;;) {
        const unsigned rings = gw_bell_rings(&background_bell);
        const bool needed = waiters == 0 && gw_transport_pending();
        if (stopping)
            return unused;
        if (!needed || !gw_transport_progress())
            gw_bell_sleep(&background_bell, rings, needed ? LONGEST_NAP_SECONDS : IDLE_SECONDS);
    }
}

gw_status gw_progress_start(void)
{
    int level = MPI_THREAD_SINGLE;

    MPI_Query_thread(&level);
    if (level < MPI_THREAD_MULTIPLE)
        return GW_OK;
    stopping = false;
    const gw_status status = gw_session_spawn(&background, run_in_background, NULL);
    has_background = status == GW_OK;
    return status;
}

void gw_progress_stop(void)
{
    if (!has_background)
        return;
    stopping = true;
    gw_bell_ring(&background_bell);
    pthread_join(background, NULL);
    has_background = false;
}

static void time_out(const gw_waiting *w)
{
    gw_text text = {0};

    gw_text_add(&text, "timed out after %g s in ", w->timeout);
    w->describe(w->context, &text);
    gw_transport_name_peers(w->comm, &text);
    if (w->comm->fences > 0)
        gw_text_add(&text, ", with work still queued on the GPU or on the caller's stream");
    gw_comm_fail(w->comm, gw_fail(GW_ERR_TIMEOUT, "%s", text.chars), true);
}

/* Returns how long the comm has been silent, and gives up on it if that is too long. */
static double keep_watch(const gw_waiting *w, gw_watch *watch)
{
    const uint64_t activity = w->comm->activity;
    const double now = gw_now();

    gw_comm_announce(w->comm);
    if (watch->since == 0 || activity != watch->activity)
        *watch = (gw_watch){activity, now, now};
    /* Time in which nobody looked is not silence: several empty polls precede any timeout. */
    watch->since += GW_MAX(now - watch->last - w->timeout / 8, 0);
    watch->last = now;
    const double silence = now - watch->since;
    if (silence > SPIN_SECONDS)
        gw_comm_hear_notices(w->comm);
    if (silence > SUSPICIOUS_SECONDS && w->on_silence != NULL && !w->comm->failed)
        w->on_silence(w->context);
    /* A long kernel of this rank's is not a wait for a peer; its end restarts the clock. */
    if (silence > w->timeout && w->comm->running == 0 && activity == w->comm->activity)
        time_out(w);
    return silence;
}

bool gw_wait_once(const gw_waiting *waiting, gw_watch *watch)
{
    while (!waiting->is_over(waiting->context)) {
        if (!gw_transport_progress()) {
            keep_watch(waiting, watch);
            return false;
        }
    }
    gw_comm_announce(waiting->comm);
    gw_trace_rescue(waiting->comm);
    return true;
}

void gw_pause(gw_bell *bell, unsigned rings, double silence, bool may_spin)
{
    if (may_spin && silence < SPIN_SECONDS)
        sched_yield();
    else
        gw_bell_sleep(bell, rings,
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

static void work_until_over(const gw_waiting *waiting)
{
    const bool seated = !waiting->polls_only && waiting->comm->in_session && gw_scheduler_sit();
    gw_watch watch = {0};

    waiters++;
    for (;;) {
        const unsigned rings = gw_bell_rings(&gw_callers_bell);
        if (waiting->is_over(waiting->context))
            break;
        const bool moved = gw_transport_progress();
        const bool ran = seated && gw_scheduler_run_one();
        const double silence = keep_watch(waiting, &watch);

        if (moved || ran || rings != gw_bell_rings(&gw_callers_bell))
            continue;
        /* Without the seat, spinning would take the core from the worker that has the kernel. */
        if (waiting->polls_only && silence >= SPIN_SECONDS)
            gw_bell_sleep(&gw_callers_bell, rings, nap_beside_long_kernels(waiting->comm, silence));
        else
            gw_pause(&gw_callers_bell, rings, silence, seated || waiting->comm->running == 0);
    }
    gw_comm_announce(waiting->comm);
    if (--waiters == 0 && gw_transport_pending())
        gw_bell_ring(&background_bell);
    if (seated)
        gw_scheduler_stand();
}

void gw_wait(const gw_waiting *waiting)
{
    if (waiting->comm->trace == NULL) {
        work_until_over(waiting);
        return;
    }
    const gw_span span = gw_span_open(waiting->comm, NULL, NULL);
    gw_text what = {0};

    waiting->describe(waiting->context, &what);
    work_until_over(waiting);
    gw_span_end_wait(&span, what.chars);
    gw_trace_rescue(waiting->comm);
}
