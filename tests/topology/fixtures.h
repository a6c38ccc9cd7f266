/* Hosts to test on. None of the files comes from a real machine. */
#ifndef GW_TESTS_TOPOLOGY_FIXTURES_H
#define GW_TESTS_TOPOLOGY_FIXTURES_H

#include "tests/support/testing.h"

#include <gradweave/topology.h>

#define FIXTURE(name) SOURCE_DIR "/tests/topology/" name
#define HOST(name) "topology=\"" FIXTURE(name) "\""

/* Two groups of four linked GPUs, one to a package, with a link from each a to (a + 4) mod 8. */
#define EIGHT_GPUS HOST("eight_gpus.xml")

/*
 * Each package has two cores of two threads, and a GPU known only by its PCI class. The first also
 * has two BMC displays, a slow NIC and a fast one; the second has two fast NICs, the last of them
 * on its GPU's switch.
 */
#define TWO_SOCKETS HOST("two_sockets.xml")

static inline gw_topology *planned(int ranks, const char *options)
{
    gw_topology *topology = NULL;
    assert_ok(gw_topology_create(ranks, options, &topology));
    return topology;
}

/* `accessor` must give the listed values for ranks 0, 1 and so on, and there must be no more. */
#define assert_by_rank(topology, accessor, ...)                            \
    do {                                                                   \
        const int expected_[] = {__VA_ARGS__};                             \
        assert_int_equal(gw_topology_ranks(topology), LENGTH(expected_));  \
        for (int rank_ = 0; rank_ < (int)LENGTH(expected_); rank_++)       \
            assert_int_equal(accessor(topology, rank_), expected_[rank_]); \
    } while (0)

#endif
