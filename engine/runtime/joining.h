/* The collective steps by which ranks become a team. Each gives up at the team's timeout. */
#ifndef GW_RUNTIME_JOINING_H
#define GW_RUNTIME_JOINING_H

#include "runtime/team.h"

/* Gives the team its own duplicate of `comm`. */
gw_status gw_team_connect(gw_team *team, MPI_Comm comm);

/*
 * Gives the team its topology, and joins the session with workers on this rank's own cores.
 * `mine` is this rank's failure so far: if any rank has one, all fail.
 */
gw_status gw_team_settle(gw_team *team, const gw_options *options, gw_error *mine);

#endif
