/*
 * Each rank keeps a card in the store, and rank 0 a roster of all cards, so a rank makes only a few
 * calls. The store may still have cards of an earlier meeting, as after a restart. So a card has a
 * new random nonce, and a rank counts as present once its card repeats the hash of all nonces.
 * When all are, they listen, and add their addresses. Rank 0's nonce is the job's key.
 */
#include "transport/ucx/meeting.h"

#include "base/clock.h"
#include "base/hash.h"
#include "base/text.h"
#include "transport/ucx/exits.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

enum {
    MOST_RANKS = 8192, /* PyTorch's store takes a roster of 8 MiB */
    RANKS_NAMED = 16
};

static const double NAP_SHARE = 1.0 / 8; /* of the time waited */
static const double SHORTEST_NAP_SECONDS = 500e-6;
static const double LONGEST_NAP_SECONDS = 0.25;

typedef struct card {
    gw_job_key nonce;
    uint64_t nonces; /* their hash, as this rank has last seen them */
    uint64_t network;
    gw_exit exit; /* towards the job's host, and then the one that the rank listens on */
    bool is_complete;
    gw_status status;
    char address[896]; /* or the text of the error */
} card;

typedef struct meeting {
    const gw_rendezvous *at;
    char host[256];
    double timeout;
    card own;
    card *roster;
    gw_mesh *mesh;
} meeting;

/* The store */

static const char ROSTER[] = "roster";

static gw_text key_of(int rank)
{
    gw_text key = {0};

    gw_text_add(&key, "card%d", rank);
    return key;
}

static gw_status check_store(int result)
{
    return result >= 0 ? GW_OK : gw_fail(GW_ERR_NETWORK, "the store of the rendezvous has failed");
}

static gw_status post_card(const meeting *m)
{
    return check_store(
        m->at->set(m->at->context, key_of(m->at->rank).chars, &m->own, sizeof(card)));
}

static uint64_t hash_nonces(const meeting *m)
{
    uint64_t hash = 0;

    for (int rank = 0; rank < m->at->size; rank++)
        hash = gw_hash(hash, &m->roster[rank].nonce, sizeof(gw_job_key));
    return hash;
}

/* Rank 0's part. */
static gw_status write_roster(meeting *m)
{
    const gw_rendezvous *at = m->at;
    const size_t bytes = (size_t)at->size * sizeof(card);
    const uint64_t before = gw_hash(0, m->roster, bytes);

    for (int rank = 0; rank < at->size; rank++) {
        card *c = &m->roster[rank];
        if (!c->is_complete || c->nonces != m->own.nonces)
            GW_TRY(check_store(at->get(at->context, key_of(rank).chars, c, sizeof *c)));
    }
    return gw_hash(0, m->roster, bytes) == before
               ? GW_OK
               : check_store(at->set(at->context, ROSTER, m->roster, bytes));
}

static gw_status read_roster(meeting *m)
{
    const gw_rendezvous *at = m->at;
    return check_store(at->get(at->context, ROSTER, m->roster, (size_t)at->size * sizeof(card)));
}

/* Listening */

/* A host's own name often stands for a loopback address there. It then takes the way to a peer. */
static gw_status choose_exit(const meeting *m, gw_exit *chosen)
{
    const card *elsewhere = NULL;

    for (const card *c = m->roster; c < m->roster + m->at->size; c++)
        if (c->network != m->own.network && (elsewhere == NULL || c->exit.interface[0] != '\0'))
            elsewhere = c;

    if (elsewhere == NULL) {
        *chosen = (gw_exit){"lo", "127.0.0.1"};
    } else if (m->at->interface != NULL) {
        *chosen = (gw_exit){0};
        snprintf(chosen->interface, sizeof chosen->interface, "%s", m->at->interface);
    } else if (chosen->interface[0] == '\0') {
        const gw_exit other = gw_exit_towards(elsewhere->exit.address);
        if (other.interface[0] == '\0')
            return gw_fail(GW_ERR_NETWORK,
                           "the job has several hosts, but no interface of this one leads to "
                           "\"%s\" (%s); give an address that all can reach, or name an interface",
                           m->host, chosen->address[0] != '\0' ? chosen->address : "no route");
        *chosen = other;
    }
    return GW_OK;
}

static gw_status listen_for_peers(meeting *m)
{
    card *own = &m->own;

    GW_TRY(choose_exit(m, &own->exit));
    GW_TRY(gw_mesh_create(own->exit.interface, m->roster[0].nonce, m->at->rank, m->at->size,
                          m->timeout, &m->mesh));
    if (m->mesh->address_bytes > sizeof own->address)
        return gw_fail(GW_ERR_UNSUPPORTED, "GRADWEAVE_UCX_NET_DEVICES names too many devices");
    memcpy(own->address, m->mesh->address, m->mesh->address_bytes);
    return GW_OK;
}

/* Meeting */

static bool is_listed(const meeting *m)
{
    return memcmp(&m->roster[m->at->rank].nonce, &m->own.nonce, sizeof(gw_job_key)) == 0;
}

/* Counts the ranks that this one waits for, and lists some in `names`. */
static int count_awaited(const meeting *m, gw_text *names)
{
    int absent = 0, incomplete = 0;
    gw_text of_incomplete = {0};

    if (!is_listed(m)) {
        gw_text_add(names, ", 0");
        return 1;
    }
    for (int rank = 0; rank < m->at->size; rank++) {
        const card *c = &m->roster[rank];
        if (c->nonces != m->own.nonces && absent++ < RANKS_NAMED)
            gw_text_add(names, ", %d", rank);
        if (!c->is_complete && incomplete++ < RANKS_NAMED)
            gw_text_add(&of_incomplete, ", %d", rank);
    }
    if (absent == 0)
        *names = of_incomplete;
    return absent > 0 ? absent : incomplete;
}

static bool all_are_present(const meeting *m)
{
    for (int rank = 0; rank < m->at->size; rank++)
        if (m->roster[rank].nonces != m->own.nonces)
            return false;
    return true;
}

/* Brings the rank's card up to date with the roster. */
static gw_status answer_roster(meeting *m)
{
    card *own = &m->own;

    if (!is_listed(m) || own->is_complete)
        return GW_OK;
    if (own->nonces != hash_nonces(m)) {
        own->nonces = hash_nonces(m);
    } else if (all_are_present(m)) {
        own->is_complete = true;
        own->status = listen_for_peers(m);
        if (own->status != GW_OK)
            snprintf(own->address, sizeof own->address, "%s", gw_last_error());
    } else {
        return GW_OK;
    }
    return post_card(m);
}

static gw_status exchange_cards(meeting *m)
{
    const double start = gw_now();

    GW_TRY(post_card(m));
    for (;;) {
        const double waited = gw_now() - start;
        gw_text names = {0};

        GW_TRY(m->at->rank == 0 ? write_roster(m) : read_roster(m));
        const int awaited = count_awaited(m, &names);
        if (awaited == 0 && m->own.is_complete)
            return GW_OK;
        if (waited > m->timeout)
            return gw_fail(GW_ERR_TIMEOUT,
                           "timed out after %g s in making an engine of %d ranks, waiting for "
                           "rank%s%s%s",
                           m->timeout, m->at->size, awaited > 1 ? "s" : "", names.chars + 1,
                           awaited > RANKS_NAMED ? " and more" : "");
        GW_TRY(answer_roster(m));
        const struct timespec nap = gw_timespec(
            GW_MIN(GW_MAX(waited * NAP_SHARE, SHORTEST_NAP_SECONDS), LONGEST_NAP_SECONDS));
        nanosleep(&nap, NULL);
    }
}

static gw_status connect_all(meeting *m)
{
    gw_status status = GW_OK;
    int peer = -1;

    for (int rank = 0; rank < m->at->size; rank++)
        if (m->roster[rank].status != GW_OK)
            return gw_fail(m->roster[rank].status, "on rank %d: %s", rank, m->roster[rank].address);

    while (status == GW_OK && ++peer < m->at->size)
        status = gw_mesh_call(m->mesh, peer, m->roster[peer].address);
    if (status == GW_OK)
        status = gw_mesh_complete(m->mesh, &peer);
    if (status == GW_OK || peer < 0)
        return status;
    const gw_exit *theirs = &m->roster[peer].exit;
    return gw_fail(status, "rank %d, which listens on %s%s%s, cannot be reached from rank %d: %s",
                   peer, theirs->interface, theirs->address[0] != '\0' ? " at " : "",
                   theirs->address, m->at->rank, gw_last_error());
}

static gw_status check_rendezvous(const gw_rendezvous *at)
{
    if (at == NULL || at->set == NULL || at->get == NULL)
        return gw_fail(GW_ERR_ARGUMENT, "the rendezvous or one of its functions is NULL");
    if (at->rank < 0 || at->rank >= at->size)
        return gw_fail(GW_ERR_ARGUMENT, "rank %d is not one of %d", at->rank, at->size);
    if (at->size > MOST_RANKS)
        return gw_fail(GW_ERR_UNSUPPORTED, "a rendezvous takes at most %d ranks, not %d",
                       MOST_RANKS, at->size);
    return GW_OK;
}

gw_status gw_meet(const gw_rendezvous *at, double timeout, gw_mesh **mesh)
{
    GW_TRY(check_rendezvous(at));
    meeting m = {at, .timeout = at->timeout > 0 ? at->timeout : timeout};

    if (getrandom(&m.own.nonce, sizeof m.own.nonce, 0) != sizeof m.own.nonce)
        return gw_fail(GW_ERR_SYSTEM, "the system gives no random numbers");
    if (at->host != NULL)
        snprintf(m.host, sizeof m.host, "%s", at->host);
    else
        gethostname(m.host, sizeof m.host - 1);
    m.own.network = gw_network_identity();
    m.own.exit = gw_exit_towards(m.host);
    m.roster = gw_zeroed((size_t)at->size, sizeof(card));

    gw_status status = m.roster != NULL ? exchange_cards(&m) : gw_fail_memory("a rendezvous");
    if (status == GW_OK)
        status = connect_all(&m);
    if (status == GW_OK)
        *mesh = m.mesh;
    else if (m.mesh != NULL)
        gw_mesh_release(m.mesh, false);
    free(m.roster);
    return status;
}
