/* Gives each pair of ranks a clock of its own, as hosts have. The linker wraps the library. */
#include "tests/support/harness.h"

#include <pthread.h>
#include <time.h>

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names. */
int __real_clock_gettime(clockid_t clock, struct timespec *time);
int __real_pthread_cond_clockwait(pthread_cond_t *cond, pthread_mutex_t *lock, clockid_t clock,
                                  const struct timespec *deadline);

static time_t skew(void)
{
    return (time_t)1000 * (world_rank / 2);
}

int __wrap_clock_gettime(clockid_t clock, struct timespec *time)
{
    const int result = __real_clock_gettime(clock, time);

    time->tv_sec += skew();
    return result;
}

int __wrap_pthread_cond_clockwait(pthread_cond_t *cond, pthread_mutex_t *lock, clockid_t clock,
                                  const struct timespec *deadline)
{
    return __real_pthread_cond_clockwait(
        cond, lock, clock, &(struct timespec){deadline->tv_sec - skew(), deadline->tv_nsec});
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
