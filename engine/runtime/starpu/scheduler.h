/*
 * The StarPU scheduling policy: three priorities, and workers that sleep when idle.
 *
 * One worker, the caller's, has no thread. A caller that waits in the library enters it and runs
 * tasks between its polls, while one background worker stands down. So a blocking exchange on one
 * core involves one thread and no wake-up.
 *
 * Every GPU has a worker without a thread too, since StarPU starts before any buffer shows which
 * GPU the rank uses. A worker that no thread adopts never touches its GPU.
 */
#ifndef GW_RUNTIME_STARPU_SCHEDULER_H
#define GW_RUNTIME_STARPU_SCHEDULER_H

#include "comm/wakeup.h"

#include <stdbool.h>

struct starpu_conf;
struct starpu_task;

/* Sets up `conf` so that up to `threads` tasks run at once, beside those of `gpus` GPUs. */
void gw_scheduler_configure(struct starpu_conf *conf, int threads, int gpus);

/* Before a task is submitted: gives it to the worker of a GPU, or with -1 to any other. */
void gw_scheduler_assign(struct starpu_task *task, int gpu);

/* Bracket the life of a StarPU that was started with that configuration. */
void gw_scheduler_open(void);
void gw_scheduler_close(void);

/* Whether the running StarPU has this policy. The application may have kept one of ours alive. */
bool gw_scheduler_is_in_use(void);

/* Makes this thread the caller's worker. False if another has been: StarPU ties it to one. */
bool gw_scheduler_enter(void);
void gw_scheduler_leave(void);

/* From the caller's worker, runs the most urgent ready task. False if there was none. */
bool gw_scheduler_run_one(void);

bool gw_scheduler_has_gpu(int gpu);

/* Between these two the calling thread is the GPU's worker. Its tasks signal `wakeup`. */
void gw_scheduler_adopt_gpu(int gpu, gw_wakeup *wakeup);
void gw_scheduler_leave_gpu(void);

/* From that thread, runs the most urgent of them. False if there was none. */
bool gw_scheduler_launch_one(void);

#endif
