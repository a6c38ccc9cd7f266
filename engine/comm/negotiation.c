#include "comm/negotiation.h"

#include "base/hash.h"

#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

enum {
    ATTACHMENT_BYTES = 32 << 10
};

/* All that travels when all is well. Its message ends with the attachment's last byte. */
typedef struct proposal {
    uint64_t hash, largest;
    gw_step_id next_step; /* the sender's own */
    bool refused, leaving;
    uint32_t attached;
    char attachment[ATTACHMENT_BYTES];
} proposal;

static const size_t HEAD_BYTES = offsetof(proposal, attachment);

typedef struct sample {
    int64_t rank;
    gw_signature signature;
} sample;

/* What travels after a refusal: the lowest failed rank, and two ranks that differ. */
typedef struct diagnosis {
    int64_t failed_rank;
    gw_error error;
    sample least, most; /* by the hash of their signatures */
} diagnosis;

struct gw_negotiation {
    gw_agreement agreement;
    const gw_signature *signature;
    gw_signature extended; /* the signature, if gw_negotiation_expect() has added to it */
    void (*decided)(void *context, gw_status status, uint64_t largest); /* NULL if it blocks */
    void *context;
    gw_negotiation *next_spare;

    /* Bit n stands for the rank n places away: it has proposed early; a send for it is attached.
     */
    unsigned received, attached;
    bool started, leaving;
    uint64_t largest;
    atomic_bool over;
    gw_error error; /* this rank's own at first, and in the end the result */
    union {
        proposal proposals[GW_ROUND_VALUES];
        diagnosis diagnoses[GW_ROUND_VALUES];
    };
};

struct gw_negotiator {
    atomic_bool undecided[GW_NEGOTIATION_TAGS];
    gw_signature expected; /* for the next negotiation */
    gw_negotiation blocking;
    unsigned attached; /* for the next blocking one */
    proposal outgoing[GW_ROUND_VALUES];

    /* The next negotiation, whose proposals a thread that waits for a step may receive early. */
    pthread_mutex_t lock;
    int next_turn;
    unsigned received;
    proposal early[GW_ROUND_VALUES];
    gw_negotiation *spare;
};

struct gw_negotiator *gw_negotiator_create(void)
{
    struct gw_negotiator *negotiator = calloc(1, sizeof *negotiator);
    if (negotiator != NULL)
        negotiator->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    return negotiator;
}

void gw_negotiator_destroy(const gw_comm *comm)
{
    for (gw_negotiation *n; comm->negotiator != NULL && (n = comm->negotiator->spare) != NULL;) {
        comm->negotiator->spare = n->next_spare;
        gw_comm_dispose(comm, n);
    }
    gw_comm_dispose(comm, comm->negotiator);
}

gw_negotiation *gw_negotiation_take(const gw_comm *comm)
{
    struct gw_negotiator *all = comm->negotiator;

    pthread_mutex_lock(&all->lock);
    gw_negotiation *n = all->spare;
    if (n != NULL)
        all->spare = n->next_spare;
    pthread_mutex_unlock(&all->lock);
    return n != NULL ? n : malloc(sizeof *n);
}

void gw_negotiation_return(const gw_comm *comm, gw_negotiation *negotiation)
{
    struct gw_negotiator *all = comm->negotiator;

    if (negotiation == NULL)
        return;
    pthread_mutex_lock(&all->lock);
    negotiation->next_spare = all->spare;
    all->spare = negotiation;
    pthread_mutex_unlock(&all->lock);
}

static atomic_bool *undecided_flag(const gw_agreement *a)
{
    return &a->comm->negotiator->undecided[a->tag - GW_FIRST_NEGOTIATION_TAG];
}

static void conclude(gw_negotiation *n, gw_status status)
{
    *undecided_flag(&n->agreement) = false;
    if (n->decided != NULL) {
        n->decided(n->context, status, n->largest);
    } else {
        gw_error_keep(&n->error, status);
        n->over = true;
    }
    gw_wakeup_signal(&gw_callers_wakeup);
}

/* Finding the cause */

static void merge_samples(sample *a, const sample *b, bool want_least)
{
    if (a->signature.hash == b->signature.hash
            ? b->rank < a->rank
            : (b->signature.hash < a->signature.hash) == want_least)
        *a = *b;
}

static void merge_diagnoses(const gw_agreement *agreement, const void *from)
{
    diagnosis *a = agreement->values;
    const diagnosis *b = from;

    if (b->failed_rank < a->failed_rank) {
        a->failed_rank = b->failed_rank;
        a->error = b->error;
    }
    merge_samples(&a->least, &b->least, true);
    merge_samples(&a->most, &b->most, false);
}

static gw_status explain(const gw_negotiation *n)
{
    const gw_comm *comm = n->agreement.comm;
    const diagnosis *all = n->diagnoses;
    if (all->failed_rank != INT_MAX)
        return gw_fail(all->error.status, "on rank %d: %s",
                       gw_comm_known_as(comm, (int)all->failed_rank), all->error.text);

    const sample *low = all->least.rank < all->most.rank ? &all->least : &all->most;
    const sample *high = low == &all->least ? &all->most : &all->least;
    const gw_difference difference = gw_signature_compare(&low->signature, &high->signature);

    return gw_fail(GW_ERR_MISMATCH, "%s: ranks disagree on %s: rank %d has %s, rank %d has %s",
                   gw_signature_title(n->signature).chars, difference.key.chars,
                   gw_comm_known_as(comm, (int)low->rank), difference.first.chars,
                   gw_comm_known_as(comm, (int)high->rank), difference.second.chars);
}

static void end_diagnosis(void *context)
{
    gw_negotiation *n = context;
    gw_comm *comm = n->agreement.comm;
    const gw_status status = comm->failed ? gw_error_raise(&comm->failure) : explain(n);

    if (n->leaving)
        gw_comm_fail(comm, status);
    conclude(n, status);
}

/* Proposing */

static void merge_proposals(const gw_agreement *agreement, const void *from)
{
    proposal *a = agreement->values;
    const proposal *b = from;

    a->refused |= b->refused || a->hash != b->hash;
    a->leaving |= b->leaving;
    a->largest = GW_MAX(a->largest, b->largest);
}

static bool prepare_proposal(gw_agreement *a, gw_message *message, int nth)
{
    const gw_negotiation *n = a->context;
    proposal *own = &a->comm->negotiator->outgoing[nth];

    if (!message->is_send)
        return a->stride > 1 || !(n->received >> nth & 1);
    message->bytes = HEAD_BYTES;
    if (n->attached >> nth & 1) {
        message->data = memcpy(own, n->proposals, offsetof(proposal, attached));
        message->bytes += own->attached;
    }
    return true;
}

static void end_proposals(void *context)
{
    static const gw_value_type type = {merge_diagnoses};
    gw_negotiation *n = context;
    gw_comm *comm = n->agreement.comm;

    n->largest = n->proposals->largest;
    n->leaving = n->proposals->leaving;
    if (comm->failed || !n->proposals->refused) {
        conclude(n, gw_comm_status(comm));
        return;
    }
    const sample own = {comm->rank, *n->signature};
    n->diagnoses[0] =
        (diagnosis){n->error.status != GW_OK ? comm->rank : INT_MAX, n->error, own, own};
    gw_agreement_set(&n->agreement, comm, n->agreement.tag, &type, n->diagnoses, sizeof(diagnosis),
                     end_diagnosis, n);
    gw_agreement_start(&n->agreement);
}

void gw_negotiation_expect(gw_comm *comm, const char *key, const char *value)
{
    gw_signature_add_text(&comm->negotiator->expected, key, "", value);
}

static void prepare(gw_negotiation *n, gw_comm *comm, gw_status status,
                    const gw_signature *signature, uint64_t largest)
{
    static const gw_value_type type = {merge_proposals, prepare_proposal};
    struct gw_negotiator *all = comm->negotiator;
    proposal *own = n->proposals;

    if (all->expected.lines.length > 0) {
        n->extended = gw_signature_insert(signature, &all->expected);
        all->expected = (gw_signature){0};
        signature = &n->extended;
    }
    n->signature = signature;
    n->started = false;
    n->over = false;
    n->error.status = GW_OK;
    gw_error_keep(&n->error, status);
    own->hash = signature->hash;
    own->largest = largest;
    own->next_step = signature->next_step;
    own->refused = status != GW_OK;
    own->leaving = signature->leaving;
    own->attached = 0;
    n->attached = all->attached;
    all->attached = 0;

    pthread_mutex_lock(&all->lock);
    gw_agreement_set(&n->agreement, comm, GW_FIRST_NEGOTIATION_TAG + all->next_turn, &type, own,
                     sizeof *own, end_proposals, n);
    all->next_turn = (all->next_turn + 1) % GW_NEGOTIATION_TAGS;
    n->received = all->received;
    all->received = 0;
    for (int nth = 1; n->received >> nth != 0; nth++)
        own[nth] = all->early[nth];
    pthread_mutex_unlock(&all->lock);
}

/* Starts as soon as the tag is free. */
static bool has_started(void *context)
{
    gw_negotiation *n = context;

    if (n->started || atomic_exchange(undecided_flag(&n->agreement), true))
        return n->started;
    n->started = true;
    gw_agreement_start(&n->agreement);
    return true;
}

static bool is_over(void *context)
{
    return has_started(context) && ((const gw_negotiation *)context)->over;
}

static void describe(void *context, gw_text *text)
{
    gw_text_add(text, "%s", gw_signature_title(((const gw_negotiation *)context)->signature).chars);
}

void gw_negotiation_start(gw_negotiation *negotiation, gw_comm *comm, const gw_signature *signature,
                          double timeout, uint64_t largest,
                          void (*decided)(void *context, gw_status status, uint64_t largest),
                          void *context)
{
    negotiation->decided = decided;
    negotiation->context = context;
    prepare(negotiation, comm, GW_OK, signature, largest);
    if (!has_started(negotiation))
        gw_wait(&(gw_waiting){comm, timeout, has_started, describe, negotiation});
    gw_progress_poll();
}

gw_status gw_negotiate(gw_comm *comm, gw_status status, const gw_signature *signature,
                       double timeout, uint64_t *largest)
{
    gw_negotiation *n = &comm->negotiator->blocking;

    prepare(n, comm, status, signature, largest != NULL ? *largest : 0);
    /* It starts from inside the wait, so that no background thread is woken for it. */
    gw_wait(&(gw_waiting){comm, timeout, is_over, describe, n});
    if (largest != NULL)
        *largest = n->largest;
    return gw_error_raise(&n->error);
}

gw_status gw_negotiate_sameness(gw_comm *comm, const gw_signature *signature, double timeout,
                                uint64_t value, bool *same)
{
    uint64_t largest = value;

    GW_TRY(gw_negotiate(comm, GW_OK, signature, timeout, &largest));
    uint64_t differs = largest != value;
    if (largest != 0)
        GW_TRY(gw_negotiate(comm, GW_OK, signature, timeout, &differs));
    *same = !differs;
    return GW_OK;
}

gw_status gw_negotiate_each(gw_comm *comm, const char *call, const char *noun, size_t count,
                            gw_signature (*item)(const void *context, size_t index),
                            const void *context, double timeout)
{
    const gw_signature none = gw_signature_make(call, NULL);
    gw_signature signature = none;
    uint64_t most = count;

    for (size_t i = 0; i < count; i++)
        signature.hash = gw_hash_number(signature.hash, item(context, i).hash);
    const gw_status status = gw_negotiate(comm, GW_OK, &signature, timeout, &most);

    for (size_t i = 0; status == GW_ERR_MISMATCH && i < most; i++) {
        signature = i < count ? item(context, i) : none;
        const gw_status found = gw_negotiate(comm, GW_OK, &signature, timeout, NULL);
        if (found != GW_OK)
            return gw_fail(found, "%s (%s %zu)", gw_last_error(), noun, i);
    }
    return status;
}

gw_status gw_negotiate_end(gw_comm *comm, const gw_signature *signature, double timeout)
{
    gw_status status = gw_comm_check_thread(comm);

    if (status == GW_OK)
        status = gw_negotiate(comm, GW_OK, signature, timeout, NULL);
    if (status != GW_OK)
        gw_comm_abort(comm, status);
    return status;
}

/* Attachments */

static int distance_to(const gw_comm *comm, const gw_message *message)
{
    const int before = gw_gathered_place(comm, message->peer);
    return message->is_send ? comm->size - before : before;
}

void gw_negotiation_attach(gw_comm *comm, const gw_message *send)
{
    const size_t most = GW_MIN(comm->transport->small_bytes - HEAD_BYTES, ATTACHMENT_BYTES);
    if (comm->size > GW_ROUND_VALUES || send->bytes == 0 || send->bytes > most)
        return;
    proposal *own = &comm->negotiator->outgoing[distance_to(comm, send)];

    memcpy(own->attachment, send->data, own->attached = (uint32_t)send->bytes);
    comm->negotiator->attached |= 1U << distance_to(comm, send);
}

const gw_negotiation *gw_negotiation_last(const gw_comm *comm)
{
    return &comm->negotiator->blocking;
}

bool gw_negotiation_has_carried(const gw_negotiation *negotiation, gw_message *message)
{
    const gw_comm *comm = negotiation->agreement.comm;
    if (comm->size > GW_ROUND_VALUES)
        return false;
    if (message->is_send)
        return negotiation->attached >> distance_to(comm, message) & 1;

    const proposal *theirs = &negotiation->proposals[distance_to(comm, message)];
    if (theirs->attached > 0)
        memcpy(message->data, theirs->attachment, message->bytes = theirs->attached);
    return theirs->attached > 0;
}

/* Steps that a peer has left out */

void gw_check_step_is_coming(gw_comm *comm, gw_step_id awaited, const char *what)
{
    struct gw_negotiator *all = comm->negotiator;
    gw_status status = GW_OK;

    pthread_mutex_lock(&all->lock);
    /* If the tag is undecided, a negotiation of 1,024 turns ago still has it. */
    for (int nth = 1; nth < GW_MIN(comm->size, GW_ROUND_VALUES) && status == GW_OK &&
                      !all->undecided[all->next_turn];
         nth++) {
        const gw_step_id *next = &all->early[nth].next_step;
        gw_message m = {false, gw_gathered_place(comm, nth),
                        GW_FIRST_NEGOTIATION_TAG + all->next_turn, &all->early[nth],
                        sizeof(proposal)};
        if (!(all->received >> nth & 1) && !comm->transport->ops->try_receive(comm->transport, &m))
            continue;
        all->received |= 1U << nth;
        if (next->owner == awaited.owner && next->step <= awaited.step)
            status = gw_fail(GW_ERR_MISMATCH,
                             "rank %d has left out step %" PRIu64
                             " of %s, and gone on to destroy it or to another collective call",
                             gw_comm_known_as(comm, m.peer), next->step, what);
    }
    pthread_mutex_unlock(&all->lock);
    if (status != GW_OK)
        gw_comm_abort(comm, status);
}
