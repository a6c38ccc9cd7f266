#include "runtime/starpu/session.h"

#include "base/array.h"
#include "runtime/cuda/device.h"
#include "runtime/progress.h"
#include "runtime/starpu/calibration.h"
#include "runtime/starpu/environment.h"
#include "runtime/starpu/scheduler.h"

#include <signal.h>
#include <starpu.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int members;
static int session_threads;
static bool owns_starpu;
static int finalize_key = MPI_KEYVAL_INVALID;

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

/*
 * A job's STARPU_* variables are meant for its other programs. They could make this StarPU print,
 * abort, pin threads or skip kernels, so it sees only those of its traces. Nor does it see those
 * that would show it another machine than the one it has been calibrated for.
 */
static bool is_hidden_from_starpu(const char *entry)
{
    return (starts_with(entry, "STARPU_") && !starts_with(entry, "STARPU_FXT_")) ||
           (starts_with(entry, "HWLOC_") && !starts_with(entry, "HWLOC_HIDE_ERRORS="));
}

static bool cover_environment(const char *folder, long cores)
{
    static char vendors[GW_PATH_SIZE + sizeof "OCL_ICD_VENDORS="];
    static char models[GW_PATH_SIZE + sizeof "STARPU_PERF_MODEL_DIR="];
    static char machine[64];
    static char host[] = "STARPU_HOSTNAME=" GW_CALIBRATED_HOST;
    /* StarPU takes these from the environment alone. STARPU_WORKERS_GETBIND keeps its default:
     * 1.4 frees memory twice if it is off after a start at which it was on. */
    static char *const settings[] = {
        "STARPU_SILENT=1",
        "STARPU_WORKERS_NOBIND=1",
        "STARPU_USE_NUMA=0",
        /* OpenCL drivers replace signal handlers when they are merely listed. */
        vendors,
        /* If the application has listed them already, this still leaves its GPUs out. */
        "STARPU_OPENCL_ONLY_ON_CPUS=1",
        /* Ranks race for a shared folder, and a read-only home aborts. */
        models,
        host,
        machine,
    };

    snprintf(vendors, sizeof vendors, "OCL_ICD_VENDORS=%s", folder);
    snprintf(models, sizeof models, "STARPU_PERF_MODEL_DIR=%s", folder);
    snprintf(machine, sizeof machine, "HWLOC_SYNTHETIC=core:%ld pu:1", cores);
    return gw_environment_cover(settings, GW_LENGTH(settings), is_hidden_from_starpu);
}

/* As StarPU counts them, whether or not it is asked to use them. */
static int count_gpus(void)
{
#ifdef STARPU_USE_CUDA
    int gpus = 0;
    return cudaGetDeviceCount(&gpus) == cudaSuccess ? GW_MIN(gpus, STARPU_MAXCUDADEVS) : 0;
#else
    return 0;
#endif
}

static gw_status start_in(const char *folder, int threads)
{
    const long cores = sysconf(_SC_NPROCESSORS_ONLN);
    const int gpus = count_gpus();
    /* StarPU 1.3 would not wait for the CPU workers, which come after those without a thread. */
    const bool has_gpu_workers = gw_cuda.launchers != NULL && STARPU_MINOR_VERSION > 3;
    struct starpu_conf conf;
    const gw_status status = gw_calibration_write(folder, cores, gpus);

    if (status != GW_OK)
        return status;
    if (!cover_environment(folder, cores))
        return gw_fail_memory("StarPU's settings");
    starpu_conf_init(&conf);
    conf.precedence_over_environment_variables = 1;
    conf.catch_signals = 0;
    conf.nopencl = 0;
    gw_scheduler_configure(&conf, threads, has_gpu_workers ? gpus : 0);
    const int result = starpu_init(&conf);
    gw_environment_uncover();
    return result == 0 ? GW_OK
                       : gw_fail(GW_ERR_SYSTEM, "StarPU cannot start: %s", strerror(-result));
}

static gw_status start_own_starpu(int threads)
{
    char folder[GW_PATH_SIZE];
    gw_status status = gw_private_folder_make(folder);

    if (status != GW_OK)
        return status;
    status = start_in(folder, threads);
    gw_private_folder_remove(folder);
    if (status != GW_OK)
        return status;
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
    gw_devices_close();
    gw_scheduler_close();

    /* StarPU reads more variables as it ends, to print statistics. */
    const bool covered = owns_starpu && gw_environment_cover(NULL, 0, is_hidden_from_starpu);
    starpu_shutdown();
    if (covered)
        gw_environment_uncover();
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
    /* With a pipeline, the worker records and polls events of its own, and aborts at an error. */
    static char *const settings[] = {"STARPU_CUDA_PIPELINE=0"};

    pthread_mutex_lock(&lock);
    const bool adopts = gw_scheduler_has_gpu(gpu) &&
                        gw_environment_cover(settings, GW_LENGTH(settings), is_hidden_from_starpu);
    if (adopts) {
        gw_scheduler_adopt_gpu(gpu, bell);
        gw_environment_uncover();
    }
    pthread_mutex_unlock(&lock);
    return adopts;
}

int gw_session_threads(void)
{
    return session_threads;
}
