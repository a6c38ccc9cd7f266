/*
 * The StarPU scheduling policy: three priorities, and workers that sleep when idle.
 *
 * One worker, the seat, has no thread. A caller that waits in the library sits in it and runs
 * tasks between its polls of MPI, while one background worker stands down. So a blocking
 * exchange on one core involves one thread and no wake-up.
 */
#ifndef GW_RUNTIME_SCHEDULER_H
#define GW_RUNTIME_SCHEDULER_H

#include <starpu.h>
#include <stdbool.h>

/* Sets up `conf` so that up to `threads` tasks run at once. */
void gw_scheduler_configure(struct starpu_conf *conf, int threads);

/* Bracket the life of a StarPU that was started with that configuration. */
void gw_scheduler_open(void);
void gw_scheduler_close(void);

/* False if there is no seat, or it is another thread's: StarPU ties a worker to one thread. */
bool gw_scheduler_sit(void);
void gw_scheduler_stand(void);

/* From the seat, runs the most urgent ready task. False if there was none. */
bool gw_scheduler_run_one(void);

#endif
