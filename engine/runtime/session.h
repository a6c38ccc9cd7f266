/* The process's one StarPU and progress thread, which live as long as any engine does. */
#ifndef GW_RUNTIME_SESSION_H
#define GW_RUNTIME_SESSION_H

#include <gradweave/core.h>

/* The first to join sets the number of threads, unless the application has started StarPU. */
gw_status gw_session_join(int threads);
void gw_session_leave(void);

/* How many kernels may run at once. */
int gw_session_threads(void);

#endif
