/*
 * Running kernels in a StarPU that the application has started, whatever its scheduling policy.
 *
 * Peers wait for these kernels, but `eager` and `dmda` know no priorities, and a task that is tied
 * to one worker may wait behind a long one. So a ready kernel joins a list of the library's, and
 * the workers get tasks that bypass the policy and empty that list. The first to be free does.
 *
 * A StarPU that limits its submitted tasks would block the thread that submits one of those, until
 * the work that waits for that thread has ended. There the thread empties the list itself.
 */
#ifndef GW_RUNTIME_STARPU_GUEST_H
#define GW_RUNTIME_STARPU_GUEST_H

#include "graphs/ir/graph.h"

#include <sys/queue.h>

/* Names the library's StarPU policy and tasks. Its address tells those from the application's. */
extern const char gw_task_name[];

typedef struct gw_guest_work {
    void (*run)(void *context);
    void *context;
    STAILQ_ENTRY(gw_guest_work) link;
} gw_guest_work;

/* Before the first work, each time that the library joins a StarPU. */
void gw_guest_open(void);

/* From any thread. The work must last until it runs, which may be within this call. */
void gw_guest_submit(gw_guest_work *work, gw_priority priority);

/* Runs the most urgent work on this thread. False if there was none. */
bool gw_guest_run_one(void);

#endif
