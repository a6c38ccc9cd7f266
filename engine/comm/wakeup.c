#include "comm/wakeup.h"

#include "base/clock.h"

gw_wakeup gw_callers_wakeup = GW_WAKEUP_INIT;

void gw_cond_wait_for(pthread_cond_t *cond, pthread_mutex_t *lock, double seconds)
{
    const double end = gw_now() + seconds;
    const struct timespec deadline = {(time_t)end, (long)(1e9 * (end - (double)(time_t)end))};
    pthread_cond_clockwait(cond, lock, CLOCK_MONOTONIC, &deadline);
}

void gw_wakeup_sleep(gw_wakeup *wakeup, unsigned signals, double seconds)
{
    pthread_mutex_lock(&wakeup->lock);
    wakeup->sleepers++;
    if (wakeup->signals == signals)
        gw_cond_wait_for(&wakeup->cond, &wakeup->lock, seconds);
    wakeup->sleepers--;
    pthread_mutex_unlock(&wakeup->lock);
}

void gw_wakeup_signal(gw_wakeup *wakeup)
{
    wakeup->signals++;
    if (wakeup->sleepers == 0)
        return;
    /* A sleeper that has not yet seen the signal holds the lock until it is asleep. */
    pthread_mutex_lock(&wakeup->lock);
    pthread_mutex_unlock(&wakeup->lock);
    pthread_cond_broadcast(&wakeup->cond);
}
