/* The process's one StarPU and progress thread, which live as long as any engine does. */
#ifndef GW_RUNTIME_STARPU_SESSION_H
#define GW_RUNTIME_STARPU_SESSION_H

#include "topology/rank_info.h"

/*
 * The first to join sets the number of threads and their CPUs, unless the application has started
 * StarPU. `concurrent` says that the member's transport allows a progress thread.
 */
gw_status gw_session_join(const gw_workers *workers, bool concurrent);
void gw_session_leave(void);

/* Whether StarPU runs under a scheduling policy of the application's. */
bool gw_session_is_guest(void);

/* How many kernels may run at once. */
int gw_session_threads(void);

#endif
