#include "comm/wakeup.h"

#include "base/clock.h"

#include <limits.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

gw_wakeup gw_callers_wakeup;

void gw_wakeup_sleep(gw_wakeup *wakeup, unsigned signals, double seconds)
{
    const struct timespec span = gw_timespec(seconds);

    wakeup->sleepers++;
    syscall(SYS_futex, &wakeup->signals, FUTEX_WAIT_PRIVATE, signals, &span);
    wakeup->sleepers--;
}

void gw_wakeup_signal(gw_wakeup *wakeup)
{
    wakeup->signals++;
    if (wakeup->sleepers > 0)
        syscall(SYS_futex, &wakeup->signals, FUTEX_WAKE_PRIVATE, INT_MAX);
}
