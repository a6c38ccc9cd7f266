/* The in-process transport, and the faults that it makes on demand. */
#include "tests/support/threads.h"
#include "tests/transport/conformance.h"

enum {
    RANKS = 4,
    SENDS = 16
};

static void run_on_threads(void **state)
{
    for (uint64_t seed = 0; seed < 4; seed++) {
        gw_network *network = gw_network_create(RANKS, seed, 1e-4 * (double)seed);
        run_ranks(network, RANKS, run_case, *state);
        gw_network_destroy(network);
    }
}

typedef struct outcome {
    int overtakes; /* receives that ended before an earlier one */
    int lost;      /* which of them, or -1 */
} outcome;

/* One thread drives both ranks. */
static outcome receive_many(double delay, int failing)
{
    gw_network *network = gw_network_create(2, 7, delay);
    gw_message sends[SENDS], receives[SENDS];
    gw_transport *t[2];
    outcome o = {0, -1};

    gw_network_fail(network, 1, failing);
    for (int rank = 0; rank < 2; rank++)
        assert_ok(gw_network_open(network, rank, &t[rank]));
    for (int i = 0; i < SENDS; i++) {
        sends[i] = (gw_message){true, 1, i};
        receives[i] = (gw_message){false, 0, i};
        assert_ok(t[1]->ops->start(t[1], &receives[i]));
        if (i + 1 != failing)
            assert_ok(t[0]->ops->start(t[0], &sends[i]));
    }
    const endings e = finish_messages(t[1]);
    for (int i = 0; i < SENDS; i++) {
        o.overtakes += i > 0 && e.messages[i] < e.messages[i - 1];
        if (e.statuses[i] != GW_OK)
            o.lost = e.messages[i]->tag;
    }
    finish_messages(t[0]);
    assert_int_equal(gw_network_has_failed(network), o.lost >= 0);
    for (int rank = 0; rank < 2; rank++)
        t[rank]->ops->close(t[rank], true);
    gw_network_destroy(network);
    return o;
}

static void delays_reorder_messages(void **state)
{
    (void)state;
    assert_int_equal(receive_many(0, 0).overtakes, 0);
    assert_true(receive_many(0.3, 0).overtakes > 0);
}

static void the_chosen_message_is_lost(void **state)
{
    (void)state;
    for (int nth = 0; nth <= SENDS + 1; nth++)
        assert_int_equal(receive_many(0, nth).lost, nth <= SENDS ? nth - 1 : -1);
}

int main(void)
{
    const struct CMUnitTest faults[] = {
        cmocka_unit_test(delays_reorder_messages),
        cmocka_unit_test(the_chosen_message_is_lost),
    };
    const int failures = run_conformance(run_on_threads);
    return failures + cmocka_run_group_tests(faults, NULL, NULL);
}
