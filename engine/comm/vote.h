/*
 * Before a collective call acts, its ranks make sure that all are well and mean the same.
 *
 * A vote passes on all ranks if each came with GW_OK and the same signature, and otherwise fails on
 * all with an error that names the cause. A rank votes even when it has failed, since returning
 * early would leave the others waiting.
 */
#ifndef GW_COMM_VOTE_H
#define GW_COMM_VOTE_H

#include "comm/signature.h"
#include "runtime/progress.h"

/* Collective and blocking. `largest`, if not NULL, becomes the largest that any rank gave. */
gw_status gw_vote(gw_comm *comm, gw_status status, const gw_signature *signature, double timeout,
                  uint64_t *largest);

/* A vote that goes on while the caller does other things. It matches a blocking one. */
typedef struct gw_election gw_election;

/* Free it with gw_comm_dispose() once it is over. NULL if memory runs out. */
gw_election *gw_election_create(void);

/*
 * Casts this rank's vote for `signature`, which must stay valid. If it passes, `passed` runs on
 * whichever thread learns that first, and its result becomes the election's.
 */
void gw_election_start(gw_election *election, gw_comm *comm, const gw_signature *signature,
                       double timeout, gw_status (*passed)(void *context), void *context);

gw_waiting gw_election_waiting(gw_election *election);
gw_status gw_election_result(const gw_election *election);

/*
 * For a rank that waits for the step `awaited` of `what`. Fails the comm if a peer is at the next
 * vote with a halt before that step, since each would wait for the other until the timeout.
 */
void gw_poll_check_halts(gw_comm *comm, gw_halt awaited, const char *what);

/* What a comm keeps for its votes. Free it with gw_comm_dispose(). */
struct gw_poll *gw_poll_create(void);

#endif
