/*
 * Before a collective call acts, its ranks make sure that all are well and mean the same.
 *
 * A vote passes on all ranks if each came with GW_OK and the same motion, and otherwise fails on
 * all with an error that names the cause. A rank votes even when it has failed, since returning
 * early would leave the others waiting.
 */
#ifndef GW_RUNTIME_VOTE_H
#define GW_RUNTIME_VOTE_H

#include "runtime/motion.h"
#include "runtime/progress.h"

/* Collective and blocking. `largest`, if not NULL, becomes the largest that any rank gave. */
gw_status gw_vote(gw_team *team, gw_status status, const gw_motion *motion, double timeout,
                  uint64_t *largest);

/* A vote that goes on while the caller does other things. It matches a blocking one. */
typedef struct gw_election gw_election;

/* Free it with gw_team_dispose() once it is over. NULL if memory runs out. */
gw_election *gw_election_create(void);

/*
 * Casts this rank's vote for `motion`, which must stay valid. If it passes, `passed` runs on
 * whichever thread learns that first, and its result becomes the election's.
 */
void gw_election_start(gw_election *election, gw_team *team, const gw_motion *motion,
                       double timeout, gw_status (*passed)(void *context), void *context);

gw_waiting gw_election_waiting(gw_election *election);
gw_status gw_election_result(const gw_election *election);

/*
 * For a rank that waits for the step `awaited` of `what`. Fails the team if a peer is at the next
 * vote with a halt before that step, since each would wait for the other until the timeout.
 */
void gw_poll_check_halts(gw_team *team, gw_halt awaited, const char *what);

/* What a team keeps for its votes. Free it with gw_team_dispose(). */
struct gw_poll *gw_poll_create(void);

#endif
