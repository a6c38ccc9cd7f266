#include "comm/process.h"

#include "base/array.h"

#include <string.h>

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

gw_status gw_thread_start(pthread_t *thread, void *(*run)(void *), void *context)
{
    sigset_t callers;

    gw_block_signals(&callers);
    const int error = pthread_create(thread, NULL, run, context);
    pthread_sigmask(SIG_SETMASK, &callers, NULL);
    return error == 0 ? GW_OK : gw_fail(GW_ERR_SYSTEM, "no thread can start: %s", strerror(error));
}
