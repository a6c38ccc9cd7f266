/* Threads and ranks may differ in rounding, flushing and traps; results must not. */
#ifndef GW_BASE_FLOAT_MODE_H
#define GW_BASE_FLOAT_MODE_H

#include <fenv.h>

/* Enters the default environment. Returns the thread's own, for gw_float_mode_leave(). */
static inline fenv_t gw_float_mode_enter(void)
{
    fenv_t callers;

    fegetenv(&callers);
    fesetenv(FE_DFL_ENV);
    return callers;
}

static inline void gw_float_mode_leave(const fenv_t *callers)
{
    fesetenv(callers);
}

#endif
