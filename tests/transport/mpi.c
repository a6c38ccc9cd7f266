/* The MPI transport. */
#include "tests/transport/conformance.h"
#include "transport/mpi/mpi_transport.h"

static int stops;

static void count_stop(void)
{
    stops += gw_mpi_check() == GW_OK;
}

static void run_on_world(void **state)
{
    gw_transport *transport = NULL;

    assert_ok(gw_mpi_open(MPI_COMM_WORLD, count_stop, &transport));
    run_case(transport, *state);
}

/* The handler of MPI_COMM_WORLD would abort. */
static void a_failed_transfer_is_a_status(void **state)
{
    (void)state;
    gw_transport *t = NULL;
    char out[8] = "", in[sizeof out];

    assert_ok(gw_mpi_open(MPI_COMM_WORLD, count_stop, &t));
    for (bool connected = false; !connected;)
        assert_ok(t->ops->connect(t, &connected));
    gw_message m[] = {{true, (t->rank + 1) % t->size, 0, out, sizeof out},
                      {false, (t->rank + t->size - 1) % t->size, 0, in, sizeof out / 2}};
    assert_ok(t->ops->start(t, &m[0]));
    assert_ok(t->ops->start(t, &m[1]));
    const endings e = finish_messages(t);
    assert_int_equal(e.count, 2);
    for (int i = 0; i < e.count; i++)
        assert_int_equal(e.statuses[i], e.messages[i]->is_send ? GW_OK : GW_ERR_MPI);
    t->ops->close(t, true);
}

static void threads_are_stopped_once_as_mpi_ends(void **state)
{
    (void)state;
    gw_transport *t = NULL;

    assert_ok(gw_mpi_open(MPI_COMM_SELF, count_stop, &t));
    for (bool connected = false; !connected;)
        assert_ok(t->ops->connect(t, &connected));
    assert_int_equal(stops, 0);
    MPI_Finalize();
    assert_int_equal(stops, 1);
    assert_fails(t->ops->start(t, &(gw_message){0}), GW_ERR_STATE, "finalized");
    t->ops->close(t, true);
}

int main(void)
{
    const struct CMUnitTest last[] = {
        cmocka_unit_test(a_failed_transfer_is_a_status),
        cmocka_unit_test(threads_are_stopped_once_as_mpi_ends),
    };

    MPI_Init(NULL, NULL);
    const int failures = run_conformance(run_on_world);
    return failures + cmocka_run_group_tests(last, NULL, NULL);
}
