/* A wake-up that cannot be missed, and costs no system call while nobody sleeps. */
#ifndef GW_RUNTIME_BELL_H
#define GW_RUNTIME_BELL_H

#include <pthread.h>
#include <stdatomic.h>

typedef struct gw_bell {
    pthread_mutex_t lock;
    pthread_cond_t rung;
    atomic_uint rings;
    atomic_int sleepers;
} gw_bell;

#define GW_BELL_INIT                                                        \
    {                                                                       \
        .lock = PTHREAD_MUTEX_INITIALIZER, .rung = PTHREAD_COND_INITIALIZER \
    }

/* Read this, then look for work, then sleep. */
static inline unsigned gw_bell_rings(gw_bell *bell)
{
    return atomic_load(&bell->rings);
}

/* Sleeps for up to `seconds`, unless the bell has rung since it showed `rings`. */
void gw_bell_sleep(gw_bell *bell, unsigned rings, double seconds);
void gw_bell_ring(gw_bell *bell);

/* pthread_cond_timedwait() for a span of monotonic time. */
void gw_cond_wait_for(pthread_cond_t *cond, pthread_mutex_t *lock, double seconds);

/* Rung whenever a caller that waits in the library may have something to do or to see. */
extern gw_bell gw_callers_bell;

#endif
