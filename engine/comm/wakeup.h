/* An event count: a wake-up that cannot be missed, and costs no system call while nobody sleeps. */
#ifndef GW_COMM_WAKEUP_H
#define GW_COMM_WAKEUP_H

#include <stdatomic.h>

/* Zeroed, it is ready. */
typedef struct gw_wakeup {
    atomic_uint signals; /* read this, then look for work, then sleep */
    atomic_int sleepers;
} gw_wakeup;

/* Sleeps for up to `seconds`, unless there has been a signal since the count was `signals`. */
void gw_wakeup_sleep(gw_wakeup *wakeup, unsigned signals, double seconds);
void gw_wakeup_signal(gw_wakeup *wakeup);

/* Signalled whenever a caller that waits in the library may have something to do or to see. */
extern gw_wakeup gw_callers_wakeup;

#endif
