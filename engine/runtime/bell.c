#include "runtime/bell.h"

#include "base/clock.h"

gw_bell gw_callers_bell = GW_BELL_INIT;

void gw_cond_wait_for(pthread_cond_t *cond, pthread_mutex_t *lock, double seconds)
{
    const double end = gw_now() + seconds;
    const struct timespec deadline = {(time_t)end, (long)(1e9 * (end - (double)(time_t)end))};
    pthread_cond_clockwait(cond, lock, CLOCK_MONOTONIC, &deadline);
}

void gw_bell_sleep(gw_bell *bell, unsigned rings, double seconds)
{
    pthread_mutex_lock(&bell->lock);
    atomic_fetch_add(&bell->sleepers, 1);
    if (gw_bell_rings(bell) == rings)
        gw_cond_wait_for(&bell->rung, &bell->lock, seconds);
    atomic_fetch_sub(&bell->sleepers, 1);
    pthread_mutex_unlock(&bell->lock);
}

void gw_bell_ring(gw_bell *bell)
{
    atomic_fetch_add(&bell->rings, 1);
    if (atomic_load(&bell->sleepers) == 0)
        return;
    /* A sleeper that has not yet seen the ring holds the lock until it is asleep. */
    pthread_mutex_lock(&bell->lock);
    pthread_mutex_unlock(&bell->lock);
    pthread_cond_broadcast(&bell->rung);
}
