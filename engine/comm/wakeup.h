/* An event count: a wake-up that cannot be missed, and costs no system call while nobody sleeps. */
#ifndef GW_COMM_WAKEUP_H
#define GW_COMM_WAKEUP_H

#include <pthread.h>
#include <stdatomic.h>

typedef struct gw_wakeup {
    pthread_mutex_t lock;
    pthread_cond_t cond;
    atomic_uint signals; /* read this, then look for work, then sleep */
    atomic_int sleepers;
} gw_wakeup;

#define GW_WAKEUP_INIT                                                      \
    {                                                                       \
        .lock = PTHREAD_MUTEX_INITIALIZER, .cond = PTHREAD_COND_INITIALIZER \
    }

/* Sleeps for up to `seconds`, unless there has been a signal since the count was `signals`. */
void gw_wakeup_sleep(gw_wakeup *wakeup, unsigned signals, double seconds);
void gw_wakeup_signal(gw_wakeup *wakeup);

/* pthread_cond_timedwait() for a span of monotonic time. */
void gw_cond_wait_for(pthread_cond_t *cond, pthread_mutex_t *lock, double seconds);

/* Signalled whenever a caller that waits in the library may have something to do or to see. */
extern gw_wakeup gw_callers_wakeup;

#endif
