#include "base/process.h"

#include "base/array.h"

#include <stdint.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    SLICE_NANOSECONDS = 300000,
    TIMER_SLACK_NANOSECONDS = 1000
};

static bool forked;

static void note_fork(void)
{
    forked = true;
}

static void watch_for_forks(void)
{
    pthread_atfork(NULL, NULL, note_fork);
}

gw_status gw_fork_check(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, watch_for_forks);
    return forked ? gw_fail(GW_ERR_STATE, "this process was forked from a rank, and is not one")
                  : GW_OK;
}

void gw_block_signals(sigset_t *previous)
{
    static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGABRT};
    sigset_t blocked;

    sigfillset(&blocked);
    for (size_t i = 0; i < GW_LENGTH(faults); i++)
        sigdelset(&blocked, faults[i]);
    pthread_sigmask(SIG_BLOCK, &blocked, previous);
}

/* From Linux 6.12 on, a thread with a shorter slice goes first, but gets no larger share. */
void gw_thread_wake_promptly(void)
{
    /* The kernel's struct sched_attr, whose header clashes with the C library's. */
    struct {
        uint32_t size, policy;
        uint64_t flags;
        int32_t nice;
        uint32_t priority;
        uint64_t slice_nanoseconds, deadline, period;
    } attributes;

    prctl(PR_SET_TIMERSLACK, (unsigned long)TIMER_SLACK_NANOSECONDS);
    if (syscall(SYS_sched_getattr, 0, &attributes, sizeof attributes, 0) != 0 ||
        attributes.policy != SCHED_OTHER)
        return;
    attributes.slice_nanoseconds = SLICE_NANOSECONDS;
    syscall(SYS_sched_setattr, 0, &attributes, 0);
}

gw_status gw_thread_start(pthread_t *thread, void *(*run)(void *), void *context)
{
    sigset_t callers;

    gw_block_signals(&callers);
    const int error = pthread_create(thread, NULL, run, context);
    pthread_sigmask(SIG_SETMASK, &callers, NULL);
    return error == 0 ? GW_OK : gw_fail(GW_ERR_SYSTEM, "no thread can start: %s", strerror(error));
}
