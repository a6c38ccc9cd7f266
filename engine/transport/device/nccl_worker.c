#include "transport/device/nccl_worker.h"

#include "base/clock.h"
#include "base/process.h"

#include <sched.h>
#include <stdlib.h>

/* A wait polls for a while, then naps for a share of the time it has waited. */
static const double SPIN_SECONDS = 500e-6;
static const double NAP_SHARE = 1.0 / 16;
static const double LONGEST_NAP_SECONDS = 1e-3;

/* Waits until NCCL has no call in progress, and then for `event`, if there is one. */
static gw_status await(gw_nccl_worker *w, gw_event event, double timeout, const char *what)
{
    for (const double start = gw_now();;) {
        int result = 0;
        GW_TRY(gw_nccl_check(w->member.gpu, gw_nccl.get_async_error(w->comm, &result), what));
        GW_TRY(gw_nccl_check(w->member.gpu, result, what));
        bool is_over = result != GW_NCCL_IN_PROGRESS;
        if (is_over && event != NULL)
            GW_TRY(gw_cuda.query(w->member.gpu, event, &is_over));
        if (is_over)
            return GW_OK;

        const double waited = gw_now() - start;
        const struct timespec nap = gw_timespec(GW_MIN(waited * NAP_SHARE, LONGEST_NAP_SECONDS));
        if (w->stopping)
            return gw_fail(GW_ERR_STATE, "%s was aborted", what);
        if (waited > timeout)
            return gw_fail(GW_ERR_TIMEOUT, "timed out after %g s in %s", timeout, what);
        if (waited < SPIN_SECONDS)
            sched_yield();
        else
            nanosleep(&nap, NULL);
    }
}

static gw_status join(gw_nccl_worker *w)
{
    const char *const what = "NCCL's start";
    const gw_nccl_member *m = &w->member;

    GW_TRY(gw_cuda.reside(m->gpu));
    GW_TRY(gw_cuda.open_stream(m->gpu, &w->stream));
    GW_TRY(gw_nccl_check(w->member.gpu,
                         gw_nccl.init_rank(&w->comm, m->size, m->id, m->rank, &GW_NCCL_NONBLOCKING),
                         what));
    return await(w, NULL, m->join_timeout, what);
}

static gw_status run_group(gw_nccl_worker *w)
{
    const char *const what = "NCCL's sends and receives";
    gw_status status = gw_nccl_check(w->member.gpu, gw_nccl.group_start(), what);

    for (size_t i = 0; status == GW_OK && i < w->group.count; i++) {
        const gw_nccl_operation *op = &w->group.at[i];
        status = gw_nccl_check(
            w->member.gpu,
            op->is_send
                ? gw_nccl.send(op->data, op->bytes, GW_NCCL_UINT8, op->peer, w->comm, w->stream)
                : gw_nccl.receive(op->data, op->bytes, GW_NCCL_UINT8, op->peer, w->comm, w->stream),
            what);
    }
    GW_TRY(gw_nccl_check(w->member.gpu, gw_nccl.group_end(), what));
    GW_TRY(status);
    /* Until the call has ended, its kernel may not be in the stream. */
    GW_TRY(await(w, NULL, w->member.timeout, what));
    GW_TRY(gw_cuda.record(w->member.gpu, w->stream, &w->event));
    return await(w, w->event, w->member.timeout, what);
}

static void *serve(void *context)
{
    gw_nccl_worker *w = context;

    pthread_setname_np(pthread_self(), "gw-nccl");
    gw_thread_wake_promptly();
    for (gw_status status = join(w);; status = run_group(w)) {
        gw_error_keep(&w->failure, status);
        w->is_busy = false;
        while (status == GW_OK && sem_wait(&w->wakeup) != 0)
            ;
        if (status != GW_OK || w->stopping)
            break;
    }
    /* Also at a clean end, since ncclCommDestroy() may wait for peers. */
    if (w->comm != NULL)
        gw_nccl.abort(w->comm);
    gw_cuda.close_event(w->member.gpu, w->event);
    gw_cuda.close_stream(w->member.gpu, w->stream);
    return NULL;
}

gw_status gw_nccl_worker_open(const gw_nccl_member *member, gw_nccl_worker **worker)
{
    gw_nccl_worker *w = malloc(sizeof *w);
    if (w == NULL)
        return gw_fail_memory("NCCL's thread");

    *w = (gw_nccl_worker){*member, .is_busy = true};
    sem_init(&w->wakeup, 0, 0);
    const gw_status status = gw_thread_start(&w->thread, serve, w);
    if (status == GW_OK)
        *worker = w;
    else
        free(w);
    return status;
}

void gw_nccl_worker_run(gw_nccl_worker *worker)
{
    worker->is_busy = true;
    sem_post(&worker->wakeup);
}

bool gw_nccl_worker_stop(gw_nccl_worker *worker, double seconds)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    const struct timespec end =
        gw_timespec((double)now.tv_sec + 1e-9 * (double)now.tv_nsec + seconds);
    worker->stopping = true;
    sem_post(&worker->wakeup);
    if (!worker->has_stopped)
        worker->has_stopped = pthread_timedjoin_np(worker->thread, NULL, &end) == 0;
    return worker->has_stopped;
}

void gw_nccl_worker_close(gw_nccl_worker *worker, double seconds)
{
    if (worker == NULL)
        return;
    if (!gw_nccl_worker_stop(worker, seconds)) {
        pthread_detach(worker->thread);
        gw_abandon(worker);
        return;
    }
    sem_destroy(&worker->wakeup);
    free(worker->group.at);
    free(worker);
}
