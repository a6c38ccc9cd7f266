#include "runtime/vote.h"

#include "runtime/bell.h"
#include "runtime/gossip.h"
#include "runtime/progress.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

/* All that travels when all is well. */
typedef struct ballot {
    uint64_t hash;
    uint64_t largest;
    uint32_t objections;
    uint32_t leavers;
} ballot;

typedef struct witness {
    int64_t rank;
    gw_motion motion;
} witness;

/* What travels after an objection: the lowest failed rank, and two ranks that differ. */
typedef struct testimony {
    int64_t failed_rank;
    gw_error error;
    witness least, most; /* by the hash of their motions */
} testimony;

struct gw_poll {
    gw_gossip gossip;
    bool started;
    atomic_bool ended;
    const gw_motion *motion;
    ballot ballots[1 + GW_GOSSIP_PEERS];
    testimony testimonies[1 + GW_GOSSIP_PEERS];
};

struct gw_poll *gw_poll_create(void)
{
    return calloc(1, sizeof(struct gw_poll));
}

static void merge_ballots(void *into, const void *from)
{
    ballot *a = into;
    const ballot *b = from;

    a->objections |= b->objections | (a->hash != b->hash);
    a->leavers |= b->leavers;
    a->largest = GW_MAX(a->largest, b->largest);
}

static void merge_witnesses(witness *a, const witness *b, bool want_least)
{
    if (a->motion.hash == b->motion.hash ? b->rank < a->rank
                                         : (b->motion.hash < a->motion.hash) == want_least)
        *a = *b;
}

static void merge_testimonies(void *into, const void *from)
{
    testimony *a = into;
    const testimony *b = from;

    if (b->failed_rank < a->failed_rank) {
        a->failed_rank = b->failed_rank;
        a->error = b->error;
    }
    merge_witnesses(&a->least, &b->least, true);
    merge_witnesses(&a->most, &b->most, false);
}

static void end_poll(void *context)
{
    struct gw_poll *poll = context;
    poll->ended = true;
    gw_bell_ring(&gw_callers_bell);
}

/* Starts the gossip from inside the wait, so that no background thread is woken for it. */
static bool poll_is_over(void *context)
{
    struct gw_poll *poll = context;
    if (!poll->started) {
        poll->started = true;
        gw_gossip_start(&poll->gossip);
    }
    return poll->ended;
}

/* Such as `gw_allreduce "grad"`, from the first two lines. */
static void describe_motion(const gw_motion *motion, gw_text *text)
{
    const char *call = strchr(motion->lines.chars, '=') + 1;
    const char *next = strchr(call, '\n') + 1;

    gw_text_add(text, "%.*s", (int)(next - 1 - call), call);
    if (strncmp(next, "name=", 5) == 0)
        gw_text_add(text, " %.*s", (int)strcspn(next + 5, "\n"), next + 5);
}

static void describe_poll(void *context, gw_text *text)
{
    describe_motion(((const struct gw_poll *)context)->motion, text);
}

static gw_status spread(gw_team *team, double timeout, void *values, size_t bytes,
                        void (*merge)(void *, const void *))
{
    struct gw_poll *poll = team->poll;
    gw_gossip *g = &poll->gossip;

    g->team = team;
    g->tag = GW_TAG_VOTE;
    g->bytes = bytes;
    g->values = values;
    g->merge = merge;
    g->done = end_poll;
    g->context = poll;
    poll->started = poll->ended = false;
    gw_wait(&(gw_waiting){team, timeout, poll_is_over, describe_poll, poll});
    return team->failed ? gw_error_raise(&team->failure) : GW_OK;
}

static gw_status report_disagreement(const gw_motion *mine, const testimony *all)
{
    const witness *low = all->least.rank < all->most.rank ? &all->least : &all->most;
    const witness *high = low == &all->least ? &all->most : &all->least;
    const gw_difference difference = gw_motion_compare(&low->motion, &high->motion);
    gw_text call = {0};

    describe_motion(mine, &call);
    return gw_fail(GW_ERR_MISMATCH, "%s: ranks disagree on %s: rank %d has %s, rank %d has %s",
                   call.chars, difference.key.chars, (int)low->rank, difference.first.chars,
                   (int)high->rank, difference.second.chars);
}

static gw_status hear_objections(gw_team *team, const gw_error *mine, double timeout)
{
    const gw_motion *motion = team->poll->motion;
    testimony *all = team->poll->testimonies;

    all->failed_rank = mine->status != GW_OK ? team->rank : INT_MAX;
    all->error = *mine;
    all->least = all->most = (witness){team->rank, *motion};
    const gw_status status = spread(team, timeout, all, sizeof *all, merge_testimonies);

    if (mine->status != GW_OK || status != GW_OK)
        return mine->status != GW_OK ? gw_error_raise(mine) : status;
    if (all->failed_rank != INT_MAX)
        return gw_fail(all->error.status, "on rank %d: %s", (int)all->failed_rank, all->error.text);
    return report_disagreement(motion, all);
}

gw_status gw_vote(gw_team *team, gw_status status, const gw_motion *motion, double timeout,
                  uint64_t *largest)
{
    ballot *all = team->poll->ballots;
    gw_error mine = {0};

    gw_error_keep(&mine, status);
    *all = (ballot){motion->hash, largest != NULL ? *largest : 0, status != GW_OK, motion->leaving};
    team->poll->motion = motion;
    status = spread(team, timeout, all, sizeof *all, merge_ballots);
    if (status != GW_OK)
        return mine.status != GW_OK ? gw_error_raise(&mine) : status;
    if (largest != NULL)
        *largest = all->largest;
    if (!all->objections)
        return GW_OK;

    status = hear_objections(team, &mine, timeout);
    if (all->leavers)
        gw_team_fail(team, status, false);
    return status;
}
