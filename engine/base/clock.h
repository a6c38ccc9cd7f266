/* Monotonic time. */
#ifndef GW_BASE_CLOCK_H
#define GW_BASE_CLOCK_H

#include <time.h>

/* Seconds since some fixed moment. */
static inline double gw_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static inline struct timespec gw_timespec(double seconds)
{
    return (struct timespec){(time_t)seconds, (long)(1e9 * (seconds - (double)(time_t)seconds))};
}

#endif
