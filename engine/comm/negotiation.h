/*
 * The agreement by which ranks make sure, before a collective call acts, that all are well and
 * mean the same.
 *
 * It succeeds on all ranks if each came with GW_OK and the same signature, and otherwise fails on
 * all with an error that names the cause. A rank takes part even when it has failed, since
 * returning early would leave the others waiting.
 */
#ifndef GW_COMM_NEGOTIATION_H
#define GW_COMM_NEGOTIATION_H

#include "comm/progress.h"
#include "comm/signature.h"

typedef struct gw_negotiation gw_negotiation;

/* Collective and blocking. `largest`, if not NULL, becomes the largest that any rank gave. */
gw_status gw_negotiate(gw_comm *comm, gw_status status, const gw_signature *signature,
                       double timeout, uint64_t *largest);

/* Collective and blocking. Finds out whether all ranks have the same value, which they need not. */
gw_status gw_negotiate_sameness(gw_comm *comm, const gw_signature *signature, double timeout,
                                uint64_t value, bool *same);

/* Compares `count` items at once, and only if they differ one by one, to say which `noun` does. */
gw_status gw_negotiate_each(gw_comm *comm, const char *call, const char *noun, size_t count,
                            gw_signature (*item)(const void *context, size_t index),
                            const void *context, double timeout);

/* Before an object is freed, which it will be in any case. So a failure ends the comm. */
gw_status gw_negotiate_end(gw_comm *comm, const gw_signature *signature, double timeout);

/* Adds a line to the signature of the comm's next negotiation. */
void gw_negotiation_expect(gw_comm *comm, const char *key, const char *value);

/* A negotiation that goes on while the caller is elsewhere. The comm keeps them for reuse. */
gw_negotiation *gw_negotiation_take(const gw_comm *comm);
void gw_negotiation_return(const gw_comm *comm, gw_negotiation *negotiation);

/* Matches gw_negotiate(). `decided` runs once, on any thread; `signature` must last until then. */
void gw_negotiation_start(gw_negotiation *negotiation, gw_comm *comm, const gw_signature *signature,
                          double timeout, uint64_t largest,
                          void (*decided)(void *context, gw_status status, uint64_t largest),
                          void *context);

/*
 * Lets a send ride on the next gw_negotiate(), if it is small and the comm needs only one round.
 * The call's first payload then waits for no round trip, and is dropped if the ranks disagree.
 */
void gw_negotiation_attach(gw_comm *comm, const gw_message *send);

/* The negotiation that gw_negotiate() ran last. */
const gw_negotiation *gw_negotiation_last(const gw_comm *comm);

/* Whether a message to or from its peer rode on the negotiation. If so, a receive is filled. */
bool gw_negotiation_has_carried(const gw_negotiation *negotiation, gw_message *message);

/*
 * For a rank that waits for the step `awaited` of `what`. Aborts if a peer has begun the next
 * negotiation without starting that step, since each would wait for the other until the timeout.
 */
void gw_check_step_is_coming(gw_comm *comm, gw_step_id awaited, const char *what);

/* What a comm keeps for its negotiations. */
struct gw_negotiator *gw_negotiator_create(void);
void gw_negotiator_destroy(const gw_comm *comm);

#endif
