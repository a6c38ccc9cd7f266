/* Calls before MPI_Init() and after MPI_Finalize(), each of which MPI itself would abort on. */
#include "tests/mpi/shift.h"

static gw_status status_before_init;
static char error_before_init[256];

static void an_engine_needs_mpi(void **state)
{
    (void)state;
    assert_int_equal(status_before_init, GW_ERR_STATE);
    assert_non_null(strstr(error_before_init, "MPI_Init"));
}

static void everything_can_be_freed_after_mpi_has_ended(void **state)
{
    (void)state;
    gw_engine *engines[] = {world_engine(NULL), world_engine(NULL)};
    gw_engine *late = NULL;
    shift shifts[LENGTH(engines)];
    float value = 1;

    /* Each leaves a receive pending, and a send that only the plan's end lets go. */
    for (size_t i = 0; i < LENGTH(engines); i++) {
        assert_ok(gw_allreduce(engines[i], "x", &value, &value, 1, GW_F32, NULL));
        shifts[i] = shift_open(engines[i], 8, true, NULL);
        assert_ok(gw_plan_start(shifts[i].plan, NULL));
    }
    MPI_Finalize();
    sleep_seconds(0.02);

    assert_fails(gw_engine_create(MPI_COMM_WORLD, NULL, &late), GW_ERR_STATE, "finalized");
    for (size_t i = 0; i < LENGTH(engines); i++) {
        assert_fails(gw_allreduce(engines[i], "x", &value, &value, 1, GW_F32, NULL), GW_ERR_STATE,
                     "finalized");
        assert_fails(gw_forget(engines[i], "x"), GW_ERR_STATE, "finalized");
        assert_fails(gw_plan_wait(shifts[i].plan, 0), GW_ERR_STATE, "finalized");
        assert_fails(shift_close(&shifts[i]), GW_ERR_STATE, "finalized");
        assert_ok(gw_engine_destroy(engines[i]));
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_engine_needs_mpi),
        cmocka_unit_test(everything_can_be_freed_after_mpi_has_ended),
    };
    gw_engine *engine = NULL;

    status_before_init = gw_engine_create(MPI_COMM_WORLD, NULL, &engine);
    strncpy(error_before_init, gw_last_error(), sizeof error_before_init - 1);
    return harness_main(argc, argv, tests);
}
