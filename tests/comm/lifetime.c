/* Calls before MPI_Init(), in a forked child and after MPI_Finalize(), which MPI would not survive.
 */
#include "tests/runtime/shift.h"

#include <sys/wait.h>
#include <unistd.h>

static gw_status status_before_init;
static char error_before_init[256];

static void an_engine_needs_mpi(void **state)
{
    (void)state;
    assert_int_equal(status_before_init, GW_ERR_STATE);
    assert_non_null(strstr(error_before_init, "MPI_Init"));
}

/* Returns how many of its calls were not refused. */
static int act_as_a_rank(gw_engine *engine, gw_sync *sync, gw_table *table)
{
    const uint64_t key = 1;
    float value = 1;
    gw_engine *other = NULL;
    const gw_status statuses[] = {gw_allreduce(engine, "x", &value, &value, 1, GW_F32, NULL),
                                  gw_sync_ready(sync, 0),
                                  gw_table_pull(table, &key, 1, &value),
                                  gw_engine_create(MPI_COMM_WORLD, NULL, &other),
                                  gw_sync_destroy(sync),
                                  gw_table_destroy(table),
                                  gw_engine_destroy(engine)};
    int accepted = strstr(gw_last_error(), "forked") == NULL;

    for (size_t i = 0; i < LENGTH(statuses); i++)
        accepted += statuses[i] != GW_ERR_STATE;
    return accepted;
}

static void a_forked_child_is_refused_and_harms_nothing(void **state)
{
    gw_sync *sync = NULL;
    gw_table *table = NULL;
    float value = 1;
    int status = -1;

    assert_ok(gw_sync_create(*state, NULL, &sync));
    assert_ok(gw_sync_add(sync, "value", &value, 1, GW_F32, NULL, NULL));
    assert_ok(gw_sync_commit(sync));
    assert_ok(gw_table_create(*state, "items", 1, NULL, &table));
    const pid_t child = fork();
    if (child == 0)
        _exit(act_as_a_rank(*state, sync, table));
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);

    assert_engine_sums(*state, MPI_COMM_WORLD, 0);
    assert_ok(gw_table_destroy(table));
    assert_ok(gw_sync_destroy(sync));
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
        engine_test(a_forked_child_is_refused_and_harms_nothing),
        cmocka_unit_test(everything_can_be_freed_after_mpi_has_ended),
    };
    gw_engine *engine = NULL;

    status_before_init = gw_engine_create(MPI_COMM_WORLD, NULL, &engine);
    strncpy(error_before_init, gw_last_error(), sizeof error_before_init - 1);
    return harness_main(argc, argv, tests);
}
