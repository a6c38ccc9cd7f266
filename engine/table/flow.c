/*
 * Launching the rounds of a table's calls. Whichever thread ends a round launches the next, so a
 * call goes on while the caller is elsewhere. A call waits only for earlier ones, which all ranks
 * have made in the same order, so the lanes cannot deadlock.
 */
#include "table/table.h"

static void end_call(gw_lane *lane)
{
    gw_ticket *ticket = lane->first;
    const gw_comm *comm = lane->plan->comm;

    ticket->request.result = comm->failed ? comm->failure : lane->party.verdict;
    ticket->total = lane->party.total;
    ticket->before = lane->party.before;
    lane->first = ticket->next;
    if (lane->first == NULL)
        lane->end = &lane->first;
    lane->begun = false;
    lane->ended++;
    ticket->ended = true;
}

/* Ends and begins the lane's calls as far as it can. Returns whether a round is due. */
static bool settle(gw_lane *lane, const gw_lane *other)
{
    gw_plan *plan = lane->plan;

    while (lane->first != NULL) {
        if (!lane->begun) {
            if (other->ended < lane->first->after || lane->first->held_by != NULL)
                return false;
            gw_party_begin(&lane->party, &lane->first->errand, plan->started);
            lane->begun = true;
        }
        /* In this order: only the end of the first round makes the number of rounds final. */
        const bool idle = plan->started == 0 || gw_plan_retire(plan, plan->started - 1);
        if (!plan->comm->failed && plan->started - lane->party.first_step < lane->party.rounds)
            return plan->started - plan->retired < plan->depth;
        if (!idle)
            return false;
        end_call(lane);
    }
    return false;
}

static gw_lane *next_due(gw_table *table)
{
    gw_lane *changes = &table->lanes[GW_LANE_MAIN];
    gw_lane *pulls = &table->lanes[GW_LANE_PULLS];

    for (uint64_t ended = UINT64_MAX; ended != changes->ended;) {
        ended = changes->ended;
        if (settle(pulls, changes))
            return pulls;
        if (settle(changes, pulls))
            return changes;
    }
    return NULL;
}

/* One thread launches at a time, without the lock, since a launch may end a step and come back. */
static void launch_due(gw_table *table)
{
    if (table->launching)
        return;
    table->launching = true;
    for (gw_lane *lane; (lane = next_due(table)) != NULL;) {
        const bool first = lane->plan->started == lane->party.first_step;
        table->in_flight++;
        pthread_mutex_unlock(&table->lock);
        gw_plan_launch(lane->plan, first ? (gw_kernel){0} : lane->split);
        pthread_mutex_lock(&table->lock);
    }
    table->launching = false;
}

void gw_table_step_ended(void *table)
{
    gw_table *t = table;

    pthread_mutex_lock(&t->lock);
    launch_due(t);
    t->in_flight--;
    pthread_mutex_unlock(&t->lock);
}

static void pass_fence(void *context)
{
    gw_ticket *ticket = context;
    gw_table *table = ticket->table;

    pthread_mutex_lock(&table->lock);
    ticket->held_by = NULL;
    pthread_mutex_unlock(&table->lock);
    gw_table_step_ended(table);
    gw_bell_ring(&gw_callers_bell);
}

gw_lane *gw_table_lane(gw_table *table, gw_verb verb)
{
    const bool overtakes = verb == GW_VERB_PULL && table->options.staleness > 0;
    return &table->lanes[overtakes ? GW_LANE_PULLS : GW_LANE_MAIN];
}

void gw_table_submit(gw_table *table, gw_ticket *ticket)
{
    const size_t staleness = table->options.staleness;
    gw_lane *lane = gw_table_lane(table, ticket->errand.verb);
    const bool overtakes = lane != &table->lanes[GW_LANE_MAIN];
    const uint64_t changes = table->lanes[GW_LANE_MAIN].queued;
    gw_device *device = ticket->held_by;

    ticket->table = table;
    ticket->after = overtakes ? GW_MAX(table->fence, changes - GW_MIN(changes, staleness))
                              : table->lanes[GW_LANE_PULLS].queued;
    if (!overtakes && ticket->errand.verb != GW_VERB_PUSH)
        table->fence = changes + 1;

    pthread_mutex_lock(&table->lock);
    *lane->end = ticket;
    lane->end = &ticket->next;
    lane->queued++;
    table->in_flight += device != NULL;
    /* A blocking call launches from inside its wait, so that no other thread is woken for it. */
    if (ticket->request.advance != NULL)
        launch_due(table);
    pthread_mutex_unlock(&table->lock);

    if (device != NULL) {
        ticket->fence = (gw_fence){table->comm, pass_fence, ticket, table->options.timeout};
        gw_fence_raise(&ticket->fence, device, gw_callers_stream());
    }
}

/* Waiting. A waiter also launches the rounds that a kernel has found to be needed. */

static bool has_ended(void *context)
{
    gw_ticket *ticket = context;

    pthread_mutex_lock(&ticket->table->lock);
    launch_due(ticket->table);
    pthread_mutex_unlock(&ticket->table->lock);
    return ticket->ended;
}

static void describe_call(void *context, gw_text *text)
{
    const gw_ticket *ticket = context;
    gw_text_add(text, "%s \"%s\"", gw_verb_name(ticket->errand.verb), ticket->table->name);
}

bool gw_table_advance(gw_ticket *ticket, bool block)
{
    const gw_table *table = ticket->table;
    const gw_waiting waiting = {table->comm, table->options.timeout, has_ended, describe_call,
                                ticket};

    if (!block)
        return gw_wait_once(&waiting, &ticket->watch);
    gw_wait(&waiting);
    return true;
}

static bool is_quiet(void *context)
{
    gw_table *table = context;

    pthread_mutex_lock(&table->lock);
    launch_due(table);
    const bool quiet = table->lanes[GW_LANE_MAIN].first == NULL &&
                       table->lanes[GW_LANE_PULLS].first == NULL && table->in_flight == 0;
    pthread_mutex_unlock(&table->lock);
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
