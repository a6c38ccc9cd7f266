/* Starting and stopping a StarPU of the library's own. One thread calls these at a time. */
#ifndef GW_RUNTIME_STARPU_STARTUP_H
#define GW_RUNTIME_STARPU_STARTUP_H

#include "base/error.h"
#include "comm/wakeup.h"

#include <stdbool.h>

gw_status gw_starpu_start(int threads);
void gw_starpu_stop(void);

/* Makes this thread the GPU's worker. False if StarPU has none for it. */
bool gw_starpu_adopt_gpu(int gpu, gw_wakeup *wakeup);

#endif
