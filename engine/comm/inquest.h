/*
 * Finding the ranks behind a timeout. A rank's own messages are often due from a peer that is only
 * waiting in turn, so all that were waiting tell each other, and those that stay silent are named.
 */
#ifndef GW_COMM_INQUEST_H
#define GW_COMM_INQUEST_H

#include "base/text.h"
#include "comm/comm.h"

/*
 * For a rank that has just seen its comm fail. Listens for up to `seconds`, and adds a clause such
 * as "; rank 2 did not answer".
 */
void gw_comm_name_silent(const gw_comm *comm, double seconds, gw_text *text);

#endif
