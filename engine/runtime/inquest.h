/*
 * Finding the ranks behind a timeout. A rank's own messages are often due from a peer that is only
 * waiting in turn, so all that were waiting tell each other, and those that stay silent are named.
 */
#ifndef GW_RUNTIME_INQUEST_H
#define GW_RUNTIME_INQUEST_H

#include "base/text.h"
#include "runtime/team.h"

/*
 * For a rank that has just seen its team fail. Listens for up to `seconds`, and adds a clause such
 * as "; rank 2 did not answer".
 */
void gw_team_name_silent(const gw_team *team, double seconds, gw_text *text);

#endif
