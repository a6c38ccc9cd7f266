/* Jobs whose ranks are threads, on the in-process transport. Link gw_test_threads. */
#ifndef GW_TESTS_SUPPORT_THREADS_H
#define GW_TESTS_SUPPORT_THREADS_H

#include "tests/support/testing.h"
#include "transport/local/local_transport.h"

/* One rank's work. It must close the transport, or give it to an engine. */
typedef void (*rank_fn)(gw_transport *transport, void *context);

/* Runs all ranks of the network to their end. A failed assertion ends the process. */
void run_ranks(gw_network *network, int ranks, rank_fn run, void *context);

/* Between those ranks, and outside the library: waits until all have called this. */
void meet_ranks(void);

#endif
