#include "runtime/queue.h"

void gw_queue_push(gw_queue *queue, int fifo, gw_launch *launch)
{
    launch->steps = 0;
    launch->next = NULL;
    *(queue->first[fifo] != NULL ? &queue->last[fifo]->next : &queue->first[fifo]) = launch;
    queue->last[fifo] = launch;
}

/* Returns whether the first entry of the FIFO has moved on. */
static bool advance(gw_queue *queue, int fifo)
{
    gw_launch *launch = queue->first[fifo];
    if (launch == NULL)
        return false;
    gw_launch *next = launch->next;
    const gw_launch_action action = launch->decide(launch);

    if (action == GW_LAUNCH_LAST || action == GW_LAUNCH_DONE)
        queue->first[fifo] = next;
    if (action == GW_LAUNCH_STEP || action == GW_LAUNCH_LAST) {
        gw_plan *plan = launch->plan;
        const gw_kernel omitted = launch->omitted;
        launch->steps++;
        pthread_mutex_unlock(&queue->lock);
        gw_plan_launch(plan, omitted);
        pthread_mutex_lock(&queue->lock);
    }
    return action != GW_LAUNCH_WAIT;
}

/* One thread runs it at a time, since a step may end as it starts, and come back here. */
void gw_queue_run(gw_queue *queue)
{
    if (queue->running)
        return;
    queue->running = true;
    while (advance(queue, GW_FIFO_EXPRESS) || advance(queue, GW_FIFO_MAIN))
        ;
    queue->running = false;
}
