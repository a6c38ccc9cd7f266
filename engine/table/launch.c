/*
 * Launching the rounds of a table's calls. Whichever thread ends a round launches the next, so a
 * call goes on while the caller is elsewhere. A call waits only for earlier ones, which all ranks
 * have made in the same order, so the FIFOs cannot deadlock.
 */
#include "table/table.h"

static gw_launch_action decide(gw_launch *launch)
{
    gw_table_call *call = (gw_table_call *)launch;
    gw_table *table = call->table;
    gw_table_fifo *fifo = gw_table_fifo_for(table, call->args.op);
    const gw_table_fifo *other = &table->fifos[fifo == table->fifos];
    gw_plan *plan = fifo->plan;

    if (other->ended < call->after || call->held_by != NULL)
        return GW_LAUNCH_WAIT;
    if (!call->begun) {
        if (call->args.op == GW_TABLE_OP_PUSH)
            call->args.shard->push = table->pushes_begun++;
        gw_mirror_attach(call->args.mirror);
        gw_table_rank_begin(&fifo->local, &call->args, plan->started);
        call->begun = true;
    }

    /* Retire first: until a round has ended, it may raise the number of rounds. */
    const bool idle = plan->started == 0 || gw_plan_retire(plan, plan->started - 1);
    if (!table->comm->failed && launch->steps < fifo->local.rounds) {
        if (plan->started - plan->retired == plan->depth)
            return GW_LAUNCH_WAIT;
        launch->omitted = launch->steps == 0 ? (gw_kernel){0} : fifo->split;
        table->in_flight++;
        return GW_LAUNCH_STEP;
    }
    if (!idle)
        return GW_LAUNCH_WAIT;

    call->request.result = table->comm->failed ? table->comm->failure : fifo->local.result;
    call->total = fifo->local.total;
    call->before = fifo->local.before;
    fifo->ended++;
    call->ended = true;
    return GW_LAUNCH_DONE;
}

void gw_table_step_ended(void *table, uint64_t step)
{
    (void)step;
    gw_table *t = table;

    pthread_mutex_lock(&t->queue.lock);
    gw_queue_run(&t->queue);
    t->in_flight--;
    pthread_mutex_unlock(&t->queue.lock);
}

static void pass_fence(void *context)
{
    gw_table_call *call = context;
    gw_table *table = call->table;

    pthread_mutex_lock(&table->queue.lock);
    call->held_by = NULL;
    pthread_mutex_unlock(&table->queue.lock);
    gw_table_step_ended(table, 0);
    gw_wakeup_signal(&gw_callers_wakeup);
}

gw_table_fifo *gw_table_fifo_for(gw_table *table, gw_table_op op)
{
    const bool overtakes = op == GW_TABLE_OP_PULL && table->options.staleness > 0;
    return &table->fifos[overtakes ? GW_FIFO_EXPRESS : GW_FIFO_MAIN];
}

void gw_table_submit(gw_table *table, gw_table_call *call)
{
    const size_t staleness = table->options.staleness;
    gw_table_fifo *fifo = gw_table_fifo_for(table, call->args.op);
    const bool overtakes = fifo != &table->fifos[GW_FIFO_MAIN];
    const uint64_t changes = table->fifos[GW_FIFO_MAIN].queued;
    gw_device *device = call->held_by;

    call->table = table;
    call->args.mirror = fifo->mirror;
    call->after = overtakes ? GW_MAX(table->barrier, changes - GW_MIN(changes, staleness))
                            : table->fifos[GW_FIFO_EXPRESS].queued;
    if (!overtakes && call->args.op != GW_TABLE_OP_PUSH)
        table->barrier = changes + 1;

    pthread_mutex_lock(&table->queue.lock);
    call->request.launch = (gw_launch){decide, fifo->plan};
    gw_queue_push(&table->queue, (int)(fifo - table->fifos), &call->request.launch);
    fifo->queued++;
    table->in_flight += device != NULL;
    /* A blocking call launches from inside its wait, so that no other thread is woken for it. */
    if (call->request.advance != NULL)
        gw_queue_run(&table->queue);
    pthread_mutex_unlock(&table->queue.lock);

    if (device != NULL) {
        call->fence = (gw_fence){table->comm, pass_fence, call, table->options.timeout};
        gw_fence_raise(&call->fence, device, gw_callers_stream());
    }
}

/* Waiting. A waiter also launches the rounds that a kernel has found to be needed. */

static bool has_ended(void *context)
{
    gw_table_call *call = context;

    pthread_mutex_lock(&call->table->queue.lock);
    gw_queue_run(&call->table->queue);
    pthread_mutex_unlock(&call->table->queue.lock);
    return call->ended;
}

static void describe_call(void *context, gw_text *text)
{
    const gw_table_call *call = context;
    gw_text_add(text, "%s \"%s\"", gw_table_op_name(call->args.op), call->table->name);
}

bool gw_table_advance(gw_table_call *call, bool block)
{
    const gw_table *table = call->table;
    const gw_waiting waiting = {table->comm, table->options.timeout, has_ended, describe_call,
                                call};

    if (!block)
        return gw_wait_once(&waiting, &call->watch);
    gw_wait(&waiting);
    return true;
}

static bool is_quiet(void *context)
{
    gw_table *table = context;

    pthread_mutex_lock(&table->queue.lock);
    gw_queue_run(&table->queue);
    const bool quiet = table->queue.first[GW_FIFO_MAIN] == NULL &&
                       table->queue.first[GW_FIFO_EXPRESS] == NULL && table->in_flight == 0;
    pthread_mutex_unlock(&table->queue.lock);
    return quiet;
}

static void describe_drain(void *context, gw_text *text)
{
    gw_text_add(text, "the requests of table \"%s\"", ((const gw_table *)context)->name);
}

void gw_table_drain(gw_table *table)
{
    gw_wait(&(gw_waiting){table->comm, table->options.timeout, is_quiet, describe_drain, table});
}
