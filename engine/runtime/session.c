#include "runtime/session.h"

#include "base/array.h"
#include "runtime/environment.h"
#include "runtime/progress.h"
#include "runtime/scheduler.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int members;
static int session_threads;
static bool owns_starpu;
static int finalize_key = MPI_KEYVAL_INVALID;

/*
 * A job's STARPU_* variables are meant for its other programs. They could make this StarPU print,
 * abort, pin threads or skip kernels, so it sees only those that place its files and traces.
 */
static bool is_hidden_from_starpu(const char *entry)
{
    static const char *const kept[] = {
        "STARPU_HOME=", "STARPU_HOSTNAME=", "STARPU_PERF_MODEL_DIR=", "STARPU_FXT_"};

    for (size_t i = 0; i < GW_LENGTH(kept); i++)
        if (strncmp(entry, kept[i], strlen(kept[i])) == 0)
            return false;
    return strncmp(entry, "STARPU_", strlen("STARPU_")) == 0;
}

static bool cover_environment(const char *folder)
{
    static char vendors[GW_PATH_SIZE + sizeof "OCL_ICD_VENDORS="];
    static char models[GW_PATH_SIZE + sizeof "STARPU_PERF_MODEL_DIR="];
    /* StarPU takes these from the environment alone. STARPU_WORKERS_GETBIND keeps its default:
     * 1.4 frees memory twice if it is off after a start at which it was on. */
    static char *const settings[] = {
        "STARPU_SILENT=1",
        "STARPU_WORKERS_NOBIND=1",
        "STARPU_USE_NUMA=0",
        /* OpenCL drivers replace signal handlers when they are merely listed. */
        vendors,
#ifndef STARPU_USE_CUDA
        /* Ranks race for a shared folder, and a read-only home aborts. With CUDA the shared one
         * stays, since a fresh calibration resets every GPU. */
        models,
#endif
    };

    snprintf(vendors, sizeof vendors, "OCL_ICD_VENDORS=%s", folder);
    snprintf(models, sizeof models, "STARPU_PERF_MODEL_DIR=%s", folder);
    return gw_environment_cover(settings, GW_LENGTH(settings), is_hidden_from_starpu);
}

static gw_status start_own_starpu(int threads)
{
    char folder[GW_PATH_SIZE];
    struct starpu_conf conf;
    const gw_status status = gw_private_folder_make(folder);

    if (status != GW_OK)
        return status;
    if (!cover_environment(folder)) {
        gw_private_folder_remove(folder);
        return gw_fail_memory("StarPU's settings");
    }
    starpu_conf_init(&conf);
    conf.precedence_over_environment_variables = 1;
    conf.catch_signals = 0;
    conf.ncuda = conf.nopencl = 0;
    gw_scheduler_configure(&conf, threads);
    const int result = starpu_init(&conf);
    gw_environment_uncover();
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
    gw_scheduler_close();

    /* StarPU reads more variables as it ends, to print statistics. */
    const bool covered = owns_starpu && gw_environment_cover(NULL, 0, is_hidden_from_starpu);
    starpu_shutdown();
    if (covered)
        gw_environment_uncover();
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

int gw_session_threads(void)
{
    return session_threads;
}
