/* The allreduces that gw_starpu_allreduce() has submitted, and that no request stands for. */
#ifndef GW_COLLECTIVES_SUBMISSION_H
#define GW_COLLECTIVES_SUBMISSION_H

#include "collectives/named.h"
#include "comm/negotiation.h"
#include "runtime/queue.h"
#include "runtime/starpu/data.h"

#include <sys/queue.h>

/* What an engine keeps of them. The queue's lock guards it, and all after that starts zeroed. */
typedef struct gw_submissions {
    gw_comm *comm;
    gw_queue *queue;
    size_t pending;
    bool any_failed;
    LIST_HEAD(, gw_submission) ready; /* on this rank, so that only peers hold them up */
    gw_watchdog watchdog;
    gw_watch watch; /* the watchdog's own */
} gw_submissions;

typedef struct gw_submission {
    gw_launch launch;

    /* Set by the caller of gw_submit() */
    gw_submissions *all;
    gw_named *named;
    gw_negotiation *negotiation; /* NULL if the ranks have agreed already */
    gw_data data;
    double timeout;

    atomic_int local_blocks;    /* the handle, and the name's last submission */
    int blocks;                 /* being ready, and the negotiation; under the queue's lock */
    struct gw_submission *next; /* of the name; likewise */
    LIST_ENTRY(gw_submission) among_ready;
} gw_submission;

/* Takes `s`, and frees it when its step has ended. */
void gw_submit(gw_submission *s);

/* Waits for those of the name, which may be NULL, and for the tasks before them. */
void gw_submissions_await(const gw_named *named);

/* The same for all names. Returns the engine's failure, if that has spoilt a result. */
gw_status gw_submissions_await_all(gw_submissions *all);

#endif
