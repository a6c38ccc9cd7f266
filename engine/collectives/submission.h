/* The allreduces that gw_starpu_allreduce() has submitted, and that no request stands for. */
#ifndef GW_COLLECTIVES_SUBMISSION_H
#define GW_COLLECTIVES_SUBMISSION_H

#include "collectives/named.h"

#include <sys/queue.h>

/* What an engine keeps of them. Zeroed, it has had none. The lock of its queue guards it. */
typedef struct gw_submissions {
    size_t pending;
    bool any_failed;
    LIST_HEAD(, gw_submission) ready; /* on this rank, so that only peers hold them up */
    gw_watchdog watchdog;
    gw_watch watch; /* the watchdog's own */
} gw_submissions;

/* Waits for those of the name, which may be NULL, and for the tasks before them. */
void gw_submissions_await(const gw_named *named);

/* The same for all names. Returns the engine's failure, if that has spoilt a result. */
gw_status gw_submissions_await_all(gw_engine *engine);

#endif
