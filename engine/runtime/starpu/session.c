#include "runtime/starpu/session.h"

#include "comm/progress.h"
#include "runtime/cuda/device.h"
#include "runtime/starpu/guest.h"
#include "runtime/starpu/handles.h"
#include "runtime/starpu/scheduler.h"
#include "runtime/starpu/startup.h"

#include <sched.h>
#include <starpu.h>

enum {
    CPU_SETS = (GW_MAX_CPUS + CPU_SETSIZE - 1) / CPU_SETSIZE
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int members;
static int session_threads;
static bool owns_starpu, is_guest;

static gw_status start_own_starpu(int threads)
{
    GW_TRY(gw_starpu_start(threads));
    session_threads = GW_MIN(threads, (int)starpu_cpu_worker_get_count());
    return GW_OK;
}

static gw_status share_applications_starpu(void)
{
    session_threads = (int)starpu_cpu_worker_get_count();
    if (session_threads == 0)
        return gw_fail(GW_ERR_SYSTEM, "the application started StarPU without a CPU worker");
    gw_guest_open();
    /* StarPU counts its users, so this only keeps it alive. */
    return starpu_init(NULL) == 0 ? GW_OK : gw_fail(GW_ERR_SYSTEM, "StarPU cannot be shared");
}

static void stop(void)
{
    gw_progress_stop();
    gw_handles_close();
    gw_devices_close();
    gw_scheduler_close();
    if (owns_starpu)
        gw_starpu_stop();
    else
        starpu_shutdown();
}

/* New threads inherit their creator's signal mask and CPUs, which are narrowed if they can be. */
static gw_status start(const gw_workers *workers, bool concurrent)
{
    cpu_set_t inherited[CPU_SETS] = {0};
    cpu_set_t own[CPU_SETS] = {0};
    const size_t size = sizeof own;
    sigset_t callers;

    sched_getaffinity(0, size, inherited);
    for (int cpu = 0; cpu < GW_MAX_CPUS; cpu++)
        if (gw_cpus_have(&workers->cpus, cpu) && CPU_ISSET_S(cpu, size, inherited))
            CPU_SET_S(cpu, size, own);
    const bool narrowed =
        !CPU_EQUAL_S(size, own, inherited) && sched_setaffinity(0, size, own) == 0;
    gw_block_signals(&callers);

    owns_starpu = !starpu_is_initialized();
    gw_status status =
        owns_starpu ? start_own_starpu(workers->threads) : share_applications_starpu();
    is_guest = status == GW_OK && !gw_scheduler_is_in_use();
    if (status == GW_OK)
        gw_handles_open();
    if (status == GW_OK && concurrent && (status = gw_progress_start()) != GW_OK)
        stop();

    pthread_sigmask(SIG_SETMASK, &callers, NULL);
    if (narrowed)
        sched_setaffinity(0, size, inherited);
    return status;
}

gw_status gw_session_join(const gw_workers *workers, bool concurrent)
{
    pthread_mutex_lock(&lock);
    const gw_status status = members == 0 ? start(workers, concurrent) : GW_OK;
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

bool gw_session_is_guest(void)
{
    return is_guest;
}

int gw_session_threads(void)
{
    return session_threads;
}
