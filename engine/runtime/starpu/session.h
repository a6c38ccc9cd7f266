/* The process's one StarPU and progress thread, which live as long as any engine does. */
#ifndef GW_RUNTIME_STARPU_SESSION_H
#define GW_RUNTIME_STARPU_SESSION_H

#include "runtime/bell.h"

#include <gradweave/core.h>

#include <stdbool.h>

/* The first to join sets the number of threads, unless the application has started StarPU. */
gw_status gw_session_join(int threads);
void gw_session_leave(void);

/* Starts a thread that gets none of the application's signals. */
gw_status gw_session_spawn(pthread_t *thread, void *(*run)(void *), void *context);

/* Makes this thread StarPU's worker for the GPU. False if StarPU has none to offer. */
bool gw_session_adopt_gpu(int gpu, gw_bell *bell);

/* How many kernels may run at once. */
int gw_session_threads(void);

#endif
