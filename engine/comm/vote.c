#include "comm/vote.h"

#include "comm/gossip.h"
#include "runtime/bell.h"

#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

/* All that travels when all is well. */
typedef struct ballot {
    uint64_t hash;
    uint64_t largest;
    uint32_t objections;
    uint32_t leavers;
    gw_halt halt; /* the sender's own */
} ballot;

typedef struct witness {
    int64_t rank;
    gw_signature signature;
} witness;

/* What travels after an objection: the lowest failed rank, and two ranks that differ. */
typedef struct testimony {
    int64_t failed_rank;
    gw_error error;
    witness least, most; /* by the hash of their signatures */
} testimony;

enum {
    /* Votes take these tags in turn, so this many can be undecided at once. */
    VOTE_TAGS = 1024
};

struct gw_election {
    gw_comm *comm;
    const gw_signature *signature;
    double timeout;
    gw_status (*passed)(void *context);
    void *context;

    int turn;       /* of the comm's vote tags */
    unsigned heard; /* as in gw_gossip */
    bool cast;
    atomic_bool over;
    gw_error error; /* this rank's own at first, and in the end the result */

    gw_gossip gossip;
    ballot ballots[1 + GW_GOSSIP_PEERS];
    testimony testimonies[1 + GW_GOSSIP_PEERS];
};

struct gw_poll {
    int first_tag;
    atomic_bool undecided[VOTE_TAGS];
    gw_election blocking;

    /* The next vote, whose ballots a thread that waits for a step may receive early. */
    pthread_mutex_t lock;
    int next_turn;
    unsigned heard;
    ballot early[1 + GW_GOSSIP_PEERS];
};

struct gw_poll *gw_poll_create(void)
{
    struct gw_poll *poll = calloc(1, sizeof *poll);
    if (poll != NULL)
        poll->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    return poll;
}

gw_election *gw_election_create(void)
{
    return malloc(sizeof(gw_election));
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
    if (a->signature.hash == b->signature.hash
            ? b->rank < a->rank
            : (b->signature.hash < a->signature.hash) == want_least)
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

static void spread(gw_election *e, void *values, size_t bytes, void (*merge)(void *, const void *),
                   void (*done)(void *))
{
    e->gossip = (gw_gossip){.comm = e->comm,
                            .tag = e->comm->poll->first_tag + e->turn,
                            .bytes = bytes,
                            .values = values,
                            .merge = merge,
                            .done = done,
                            .context = e,
                            .heard = e->heard};
    e->heard = 0;
    gw_gossip_start(&e->gossip);
}

static void conclude(gw_election *e, gw_status status)
{
    gw_error_keep(&e->error, status);
    e->comm->poll->undecided[e->turn] = false;
    e->over = true;
    gw_bell_ring(&gw_callers_bell);
}

static gw_status explain(const gw_election *e)
{
    const testimony *all = e->testimonies;
    if (all->failed_rank != INT_MAX)
        return gw_fail(all->error.status, "on rank %d: %s",
                       gw_comm_known_as(e->comm, (int)all->failed_rank), all->error.text);

    const witness *low = all->least.rank < all->most.rank ? &all->least : &all->most;
    const witness *high = low == &all->least ? &all->most : &all->least;
    const gw_difference difference = gw_signature_compare(&low->signature, &high->signature);
    gw_text call = {0};

    gw_signature_describe(e->signature, &call);
    return gw_fail(GW_ERR_MISMATCH, "%s: ranks disagree on %s: rank %d has %s, rank %d has %s",
                   call.chars, difference.key.chars, gw_comm_known_as(e->comm, (int)low->rank),
                   difference.first.chars, gw_comm_known_as(e->comm, (int)high->rank),
                   difference.second.chars);
}

static void hear_testimony(void *context)
{
    gw_election *e = context;
    const gw_status status = e->comm->failed ? gw_error_raise(&e->comm->failure) : explain(e);

    if (e->ballots->leavers)
        gw_comm_fail(e->comm, status, false);
    conclude(e, status);
}

static void count_ballots(void *context)
{
    gw_election *e = context;
    testimony *own = e->testimonies;

    if (e->comm->failed) {
        conclude(e, gw_error_raise(&e->comm->failure));
    } else if (!e->ballots->objections) {
        conclude(e, e->passed != NULL ? e->passed(e->context) : GW_OK);
    } else {
        own->failed_rank = e->error.status != GW_OK ? e->comm->rank : INT_MAX;
        own->error = e->error;
        own->least = own->most = (witness){e->comm->rank, *e->signature};
        spread(e, own, sizeof *own, merge_testimonies, hear_testimony);
    }
}

static void prepare(gw_election *e, gw_comm *comm, gw_status status, const gw_signature *signature,
                    double timeout)
{
    struct gw_poll *poll = comm->poll;

    e->comm = comm;
    e->signature = signature;
    e->timeout = timeout;
    e->passed = NULL;
    e->cast = false;
    e->over = false;
    e->error.status = GW_OK;
    gw_error_keep(&e->error, status);

    pthread_mutex_lock(&poll->lock);
    e->turn = poll->next_turn;
    poll->next_turn = (poll->next_turn + 1) % VOTE_TAGS;
    e->heard = poll->heard;
    poll->heard = 0;
    memcpy(e->ballots, poll->early, sizeof e->ballots);
    pthread_mutex_unlock(&poll->lock);
    e->ballots[0] =
        (ballot){signature->hash, 0, status != GW_OK, signature->leaving, signature->halt};

    if (poll->first_tag == 0) {
        status = gw_comm_take_tags(comm, VOTE_TAGS, &poll->first_tag);
        if (status != GW_OK)
            gw_comm_fail(comm, status, true);
    }
}

/* Casts the ballot as soon as its tag is free. */
static bool is_cast(void *context)
{
    gw_election *e = context;
    if (!e->cast && !atomic_exchange(&e->comm->poll->undecided[e->turn], true)) {
        e->cast = true;
        spread(e, e->ballots, sizeof *e->ballots, merge_ballots, count_ballots);
    }
    return e->cast;
}

static bool is_over(void *context)
{
    return is_cast(context) && ((const gw_election *)context)->over;
}

static void describe(void *context, gw_text *text)
{
    gw_signature_describe(((const gw_election *)context)->signature, text);
}

gw_waiting gw_election_waiting(gw_election *election)
{
    return (gw_waiting){election->comm, election->timeout, is_over, describe, election};
}

gw_status gw_election_result(const gw_election *election)
{
    return gw_error_raise(&election->error);
}

void gw_election_start(gw_election *election, gw_comm *comm, const gw_signature *signature,
                       double timeout, gw_status (*passed)(void *context), void *context)
{
    prepare(election, comm, GW_OK, signature, timeout);
    election->passed = passed;
    election->context = context;
    if (!is_cast(election))
        gw_wait(&(gw_waiting){comm, timeout, is_cast, describe, election});
    gw_transport_progress();
}

gw_status gw_vote(gw_comm *comm, gw_status status, const gw_signature *signature, double timeout,
                  uint64_t *largest)
{
    gw_election *e = &comm->poll->blocking;

    prepare(e, comm, status, signature, timeout);
    if (largest != NULL)
        e->ballots[0].largest = *largest;
    /* The ballot is cast from inside the wait, so that no background thread is woken for it. */
    const gw_waiting waiting = gw_election_waiting(e);
    gw_wait(&waiting);
    if (largest != NULL)
        *largest = e->ballots[0].largest;
    return gw_election_result(e);
}

/* With the lock. Whether the next vote's first ballot from `peer`, the `nth` before, is here. */
static bool hear_early(gw_comm *comm, int peer, int nth)
{
    struct gw_poll *poll = comm->poll;
    MPI_Message message;
    int found = 0;

    /* An undecided vote of 1,024 turns ago still has the tag. */
    if (!(poll->heard >> nth & 1) && !poll->undecided[poll->next_turn])
        MPI_Improbe(peer, poll->first_tag + poll->next_turn, comm->mpi, &found, &message,
                    MPI_STATUS_IGNORE);
    if (found && MPI_Mrecv(&poll->early[nth], sizeof(ballot), MPI_BYTE, &message,
                           MPI_STATUS_IGNORE) == MPI_SUCCESS)
        poll->heard |= 1U << nth;
    return poll->heard >> nth & 1;
}

void gw_poll_check_halts(gw_comm *comm, gw_halt awaited, const char *what)
{
    gw_status status = GW_OK;

    pthread_mutex_lock(&comm->poll->lock);
    for (int nth = 1; status == GW_OK && nth < GW_MIN(comm->size, 1 + GW_GOSSIP_PEERS); nth++) {
        const int peer = (comm->rank + comm->size - nth) % comm->size;
        const gw_halt *halt = &comm->poll->early[nth].halt;
        if (hear_early(comm, peer, nth) && halt->plan == awaited.plan && halt->step <= awaited.step)
            status = gw_fail(GW_ERR_MISMATCH,
                             "rank %d has left out step %" PRIu64
                             " of %s, and gone on to destroy it or to another collective call",
                             gw_comm_known_as(comm, peer), halt->step, what);
    }
    pthread_mutex_unlock(&comm->poll->lock);
    if (status != GW_OK)
        gw_comm_fail(comm, status, true);
}
