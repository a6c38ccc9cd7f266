/*
 * The launch queue: starts the steps of plans in the order in which they were asked for, each once
 * its conditions hold. Whichever thread makes a condition true runs the queue, and none waits.
 */
#ifndef GW_RUNTIME_QUEUE_H
#define GW_RUNTIME_QUEUE_H

#include "runtime/plan.h"

typedef enum gw_launch_action {
    GW_LAUNCH_WAIT,
    GW_LAUNCH_STEP, /* start a step of `plan` without the kernel `omitted`, and ask again */
    GW_LAUNCH_LAST, /* leave the queue, and then start such a step */
    GW_LAUNCH_DONE  /* leave the queue; the entry may be freed at once */
} gw_launch_action;

/* An entry. Its owner embeds it as the first member, and sets `decide`. */
typedef struct gw_launch {
    /* Runs with the queue's lock, once the entries before this one in its FIFO are done. */
    gw_launch_action (*decide)(struct gw_launch *launch);
    gw_plan *plan;
    gw_kernel omitted;
    unsigned steps; /* that it has started */
    struct gw_launch *next;
} gw_launch;

enum {
    GW_FIFO_EXPRESS, /* for entries that may overtake the others */
    GW_FIFO_MAIN,
    GW_FIFOS
};

/* Set the lock, and zero the rest. The lock also guards whatever the entries' conditions read. */
typedef struct gw_queue {
    pthread_mutex_t lock;
    bool running;
    gw_launch *first[GW_FIFOS], *last[GW_FIFOS];
} gw_queue;

/* These two need the lock. Running gives it up while a step starts. */
void gw_queue_push(gw_queue *queue, int fifo, gw_launch *launch);
void gw_queue_run(gw_queue *queue);

#endif
