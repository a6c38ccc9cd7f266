#include "runtime/starpu/startup.h"

#include "base/array.h"
#include "base/environment.h"
#include "cuda/gpu.h"
#include "runtime/starpu/calibration.h"
#include "runtime/starpu/scheduler.h"

#include <starpu.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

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

    GW_TRY(gw_calibration_write(folder, cores, gpus));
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

gw_status gw_starpu_start(int threads)
{
    char folder[GW_PATH_SIZE];

    GW_TRY(gw_private_folder_make(folder));
    gw_status status = start_in(folder, threads);
    gw_private_folder_remove(folder);
    if (status == GW_OK)
        gw_scheduler_open();
    return status;
}

void gw_starpu_stop(void)
{
    /* StarPU reads more variables as it ends, to print statistics. */
    const bool covered = gw_environment_cover(NULL, 0, is_hidden_from_starpu);
    starpu_shutdown();
    if (covered)
        gw_environment_uncover();
}

bool gw_starpu_adopt_gpu(int gpu, gw_wakeup *wakeup)
{
    static char *const settings[] = {
        /* With a pipeline, the worker records and polls its own events, and aborts at an error. */
        "STARPU_CUDA_PIPELINE=0",
        /* A StarPU with peer copies would enable access to every GPU, making a context on each. */
        "STARPU_ENABLE_CUDA_GPU_GPU_DIRECT=0",
    };

    if (!gw_scheduler_has_gpu(gpu) ||
        !gw_environment_cover(settings, GW_LENGTH(settings), is_hidden_from_starpu))
        return false;
    gw_scheduler_adopt_gpu(gpu, wakeup);
    gw_environment_uncover();
    return true;
}
