/* What every transport must do. Each case runs on all ranks, of which there are at least three. */
#ifndef GW_TESTS_TRANSPORT_CONFORMANCE_H
#define GW_TESTS_TRANSPORT_CONFORMANCE_H

#include "tests/support/testing.h"
#include "transport/transport.h"

/* An engine's transport takes a GPU's memory with the second kind, and can be tried with the first.
 */
enum {
    CONTROL_TAG = 1000,
    PAYLOAD_TAG = 2000
};

/* Connects the transport, runs the case and closes it. */
void run_case(gw_transport *transport, void *which);

/* `run` is a test whose state is a case. It must call run_case() with a new transport on each rank.
 */
int run_conformance(CMUnitTestFunction run);

/* How messages have ended, in that order. */
typedef struct endings {
    int count;
    gw_message *messages[64];
    gw_status statuses[64];
} endings;

/* Tests until no message is left. */
endings finish_messages(gw_transport *t);

#endif
