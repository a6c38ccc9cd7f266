#include "runtime/session.h"

#include "base/array.h"
#include "runtime/environment.h"
#include "runtime/progress.h"
#include "runtime/scheduler.h"

#include <signal.h>
#include <string.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int members;
static int session_threads;

static gw_status start_own_starpu(int threads)
{
    char folder[GW_PATH_SIZE];
    gw_status status = gw_private_folder_make(folder);
    if (status != GW_OK)
        return status;

    /* StarPU takes these from the environment alone. */
    gw_setting settings[] = {
        {.name = "STARPU_SILENT", .value = "1"},
        {.name = "STARPU_WORKERS_NOBIND", .value = "1"},
        {.name = "STARPU_WORKERS_GETBIND", .value = "0"},
        {.name = "STARPU_USE_NUMA", .value = "0"},
        {.name = "STARPU_SCHED", .value = NULL},
        {.name = "STARPU_MAIN_THREAD_BIND", .value = NULL},
        /* OpenCL drivers replace signal handlers when they are merely listed. */
        {.name = "OCL_ICD_VENDORS", .value = folder},
#ifndef STARPU_USE_CUDA
        /* Ranks race for a shared folder, and a read-only home aborts. With CUDA the shared one
         * stays, since a fresh calibration resets every GPU. */
        {.name = "STARPU_PERF_MODEL_DIR", .value = folder},
#endif
    };
    struct starpu_conf conf;

    gw_settings_apply(settings, GW_LENGTH(settings));
    starpu_conf_init(&conf);
    conf.precedence_over_environment_variables = 1;
    conf.catch_signals = 0;
    conf.ncuda = conf.nopencl = 0;
    gw_scheduler_configure(&conf, threads);
    const int result = starpu_init(&conf);
    gw_settings_undo(settings, GW_LENGTH(settings));
    gw_private_folder_remove(folder);

    if (result != 0)
        return gw_fail(GW_ERR_SYSTEM, "StarPU cannot start: %s", strerror(-result));
    gw_scheduler_open();
    session_threads = GW_MIN(threads, (int)starpu_cpu_worker_get_count());
    return GW_OK;
}

static gw_status share_applications_starpu(void)
{
    session_threads = (int)starpu_cpu_worker_get_count();
    if (session_threads == 0)
        return gw_fail(GW_ERR_SYSTEM, "the application started StarPU without a CPU worker");
    /* StarPU counts its users, so this only keeps it alive. */
    return starpu_init(NULL) == 0 ? GW_OK : gw_fail(GW_ERR_SYSTEM, "StarPU cannot be shared");
}

static void stop(void)
{
    gw_progress_stop();
    gw_scheduler_close();
    starpu_shutdown();
}

static gw_status start(int threads)
{
    static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGABRT};
    sigset_t blocked;
    sigset_t callers;

    /* New threads inherit this mask, so the application's signals never land on them. */
    sigfillset(&blocked);
    for (size_t i = 0; i < GW_LENGTH(faults); i++)
        sigdelset(&blocked, faults[i]);
    pthread_sigmask(SIG_BLOCK, &blocked, &callers);

    gw_status status =
        starpu_is_initialized() ? share_applications_starpu() : start_own_starpu(threads);
    if (status == GW_OK) {
        status = gw_progress_start();
        if (status != GW_OK)
            stop();
    }
    pthread_sigmask(SIG_SETMASK, &callers, NULL);
    return status;
}

gw_status gw_session_join(int threads)
{
    pthread_mutex_lock(&lock);
    const gw_status status = members == 0 ? start(threads) : GW_OK;
    members += status == GW_OK;
    pthread_mutex_unlock(&lock);
    return status;
}

void gw_session_leave(void)
{
    pthread_mutex_lock(&lock);
    if (--members == 0)
        stop();
    pthread_mutex_unlock(&lock);
}

int gw_session_threads(void)
{
    return session_threads;
}
