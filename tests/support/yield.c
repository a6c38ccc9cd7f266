/*
 * Preloaded under Debian's MPICH, which waits in UCX and never yields. Where ranks outnumber
 * cores, each of the tests' own MPI calls would take several time slices.
 */
#include <dlfcn.h>
#include <sched.h>
#include <string.h>

enum {
    POLLS_BEFORE_YIELD = 64
};

__attribute__((visibility("default"))) unsigned ucp_worker_progress(void *worker)
{
    static _Thread_local unsigned (*real)(void *worker);
    static _Thread_local unsigned idle_polls;

    /* RTLD_NEXT would miss a UCX that came with a module. */
    if (real == NULL) {
        void *address = dlsym(dlopen("libucp.so.0", RTLD_LAZY), "ucp_worker_progress");
        memcpy(&real, &address, sizeof real);
    }
    const unsigned events = real(worker);
    if (events == 0 && ++idle_polls % POLLS_BEFORE_YIELD == 0)
        sched_yield();
    return events;
}
