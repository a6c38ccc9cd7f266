#include "runtime/starpu/session.h"

#include "base/array.h"
#include "runtime/cuda/device.h"
#include "runtime/progress.h"
#include "runtime/starpu/scheduler.h"
#include "runtime/starpu/startup.h"

#include <signal.h>
#include <starpu.h>
#include <string.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int members;
static int session_threads;
static bool owns_starpu;
static int finalize_key = MPI_KEYVAL_INVALID;

static gw_status start_own_starpu(int threads)
{
    const gw_status status = gw_starpu_start(threads);
    if (status == GW_OK)
        session_threads = GW_MIN(threads, (int)starpu_cpu_worker_get_count());
    return status;
}

static gw_status share_applications_starpu(void)
{
    session_threads = (int)starpu_cpu_worker_get_count();
    if (session_threads == 0)
        return gw_fail(GW_ERR_SYSTEM, "the application started StarPU without a CPU worker");
    /* StarPU counts its users, so this only keeps it alive. */
    return starpu_init(NULL) == 0 ? GW_OK : gw_fail(GW_ERR_SYSTEM, "StarPU cannot be shared");
}

static int stop_progress(MPI_Comm self, int key, void *value, void *context)
{
    (void)self;
    (void)key;
    (void)value;
    (void)context;
    gw_progress_stop();
    finalize_key = MPI_KEYVAL_INVALID;
    return MPI_SUCCESS;
}

/*
 * MPI_Finalize() begins by deleting the attributes of MPI_COMM_SELF. That stops the progress
 * thread in time even if the application never destroys its engines.
 */
static gw_status start_progress(void)
{
    int level = MPI_THREAD_SINGLE;

    MPI_Query_thread(&level);
    if (level == MPI_THREAD_MULTIPLE) {
        MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, stop_progress, &finalize_key, NULL);
        MPI_Comm_set_attr(MPI_COMM_SELF, finalize_key, NULL);
    }
    return gw_progress_start();
}

static void stop(void)
{
    int key = finalize_key;

    if (key != MPI_KEYVAL_INVALID) {
        MPI_Comm_delete_attr(MPI_COMM_SELF, key);
        MPI_Comm_free_keyval(&key);
    }
    gw_devices_close();
    gw_scheduler_close();
    if (owns_starpu)
        gw_starpu_stop();
    else
        starpu_shutdown();
}

/* New threads inherit this mask, so the application's signals never land on them. */
static void block_signals(sigset_t *callers)
{
    static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGABRT};
    sigset_t blocked;

    sigfillset(&blocked);
    for (size_t i = 0; i < GW_LENGTH(faults); i++)
        sigdelset(&blocked, faults[i]);
    pthread_sigmask(SIG_BLOCK, &blocked, callers);
}

gw_status gw_session_spawn(pthread_t *thread, void *(*run)(void *), void *context)
{
    sigset_t callers;

    block_signals(&callers);
    const int error = pthread_create(thread, NULL, run, context);
    pthread_sigmask(SIG_SETMASK, &callers, NULL);
    return error == 0 ? GW_OK : gw_fail(GW_ERR_SYSTEM, "no thread can start: %s", strerror(error));
}

static gw_status start(int threads)
{
    sigset_t callers;

    block_signals(&callers);
    owns_starpu = !starpu_is_initialized();
    gw_status status = owns_starpu ? start_own_starpu(threads) : share_applications_starpu();
    if (status == GW_OK) {
        status = start_progress();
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

bool gw_session_adopt_gpu(int gpu, gw_bell *bell)
{
    pthread_mutex_lock(&lock);
    const bool adopts = gw_starpu_adopt_gpu(gpu, bell);
    pthread_mutex_unlock(&lock);
    return adopts;
}

int gw_session_threads(void)
{
    return session_threads;
}
