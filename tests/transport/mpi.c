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

/* A receive with too little room fails, whether it starts before or after its send. */
static void truncate_messages(gw_transport *t)
{
    char out[8] = "", in[sizeof out];

    for (int first = 0; first < 2; first++) {
        gw_message m[] = {{true, (t->rank + 1) % t->size, 0, out, sizeof out},
                          {false, (t->rank + t->size - 1) % t->size, 0, in, sizeof out / 2}};
        assert_ok(t->ops->start(t, &m[first]));
        MPI_Barrier(MPI_COMM_WORLD);
        assert_ok(t->ops->start(t, &m[!first]));
        const endings e = finish_messages(t);
        assert_int_equal(e.count, 2);
        for (int i = 0; i < e.count; i++)
            assert_int_equal(e.statuses[i], e.messages[i]->is_send ? GW_OK : GW_ERR_MPI);
    }
}

static void refuse_error(MPI_Comm *mpi, int *error, ...)
{
    (void)mpi;
    fail_msg("the application's handler got error %d", *error);
}

static void assert_handler(MPI_Comm mpi, MPI_Errhandler expected)
{
    MPI_Errhandler handler;

    MPI_Comm_get_errhandler(mpi, &handler);
    assert_true(handler == expected);
    MPI_Errhandler_free(&handler);
}

static void a_failed_transfer_is_a_status_and_leaves_the_applications_handlers_alone(void **state)
{
    (void)state;
    MPI_Errhandler handlers[] = {MPI_ERRHANDLER_NULL, MPI_ERRORS_ARE_FATAL};

    MPI_Comm_create_errhandler(refuse_error, &handlers[0]);
    for (size_t i = 0; i < LENGTH(handlers); i++) {
        gw_transport *t = NULL;

        MPI_Comm_set_errhandler(MPI_COMM_WORLD, handlers[i]);
        MPI_Comm_set_errhandler(MPI_COMM_SELF, handlers[i]);
        assert_ok(gw_mpi_open(MPI_COMM_WORLD, count_stop, &t));
        for (bool connected = false; !connected;)
            assert_ok(t->ops->connect(t, &connected));
        truncate_messages(t);
        assert_handler(MPI_COMM_WORLD, handlers[i]);
        assert_handler(MPI_COMM_SELF, handlers[i]);
        t->ops->close(t, true);
    }
    MPI_Errhandler_free(&handlers[0]);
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
        cmocka_unit_test(a_failed_transfer_is_a_status_and_leaves_the_applications_handlers_alone),
        cmocka_unit_test(threads_are_stopped_once_as_mpi_ends),
    };

    MPI_Init(NULL, NULL);
    const int failures = run_conformance(run_on_world);
    return failures + cmocka_run_group_tests(last, NULL, NULL);
}
