/*
 * Who drives MPI. A caller that waits does so itself. At other times a background thread does,
 * if MPI's thread level allows one.
 */
#ifndef GW_RUNTIME_PROGRESS_H
#define GW_RUNTIME_PROGRESS_H

#include "base/text.h"
#include "comm/comm.h"
#include "runtime/bell.h"

typedef struct gw_waiting {
    gw_comm *comm;
    double timeout;
    /* Polled. It must come true once the comm has failed and its transfers have unwound. */
    bool (*is_over)(void *context);
    /* Says what was waited for, after "timed out after 2 s in ". */
    void (*describe)(void *context, gw_text *text);
    void *context;
    bool polls_only; /* leaves kernels to the workers, so that transfers advance beside long ones */
    /* If set, is polled once nothing has moved for a moment. It may fail the comm. */
    void (*on_silence)(void *context);
} gw_waiting;

/* Since when a comm has been silent. Zeroed, it starts at its first use. */
typedef struct gw_watch {
    uint64_t activity;
    double since, last;
} gw_watch;

/* Works until the wait is over. Fails the comm if nothing at all happens for `timeout`. */
void gw_wait(const gw_waiting *waiting);

/* One turn of that, without running kernels or sleeping. Returns whether the wait is over. */
bool gw_wait_once(const gw_waiting *waiting, gw_watch *watch);

/* Between two polls that found nothing: yields at first, then naps for a share of the `silence`. */
void gw_pause(gw_bell *bell, unsigned rings, double silence, bool may_spin);

/* From any thread: makes progress here if no other thread will, and this one may. */
void gw_progress_nudge(void);

/* Says that there is a transfer to post. */
void gw_progress_wake(void);

gw_status gw_progress_start(void);
void gw_progress_stop(void);

#endif
