/* One process, to which a launcher says that it is one of several. */
#include "tests/support/harness.h"

static const char *const VARIABLES[] = {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"};

static void announce(size_t variable, const char *tasks)
{
    for (size_t i = 0; i < LENGTH(VARIABLES); i++)
        unsetenv(VARIABLES[i]);
    setenv(VARIABLES[variable], tasks, 1);
}

static void assert_accepted(MPI_Comm comm)
{
    gw_engine *engine = NULL;
    assert_ok(gw_engine_create(comm, NULL, &engine));
    assert_ok(gw_engine_destroy(engine));
}

static void a_task_that_would_work_alone_is_refused(void **state)
{
    gw_engine *engine = NULL;
    MPI_Comm copy;

    (void)state;
    MPI_Comm_dup(MPI_COMM_WORLD, &copy);
    for (size_t i = 0; i < LENGTH(VARIABLES); i++) {
        announce(i, "4");
        assert_fails(gw_engine_create(MPI_COMM_WORLD, NULL, &engine), GW_ERR_STATE, VARIABLES[i]);
        assert_fails(gw_engine_create(copy, NULL, &engine), GW_ERR_STATE, "MPI_COMM_SELF");
        assert_null(engine);
    }
    MPI_Comm_free(&copy);
}

static void a_job_of_one_is_accepted_inside_a_larger_step(void **state)
{
    (void)state;
    announce(2, "1");
    assert_accepted(MPI_COMM_WORLD);
    announce(2, "4");
    setenv("OMPI_COMM_WORLD_SIZE", "1", 1);
    assert_accepted(MPI_COMM_WORLD);
}

static void independent_tasks_say_so(void **state)
{
    gw_engine *engine = NULL;
    MPI_Comm part;

    (void)state;
    announce(2, "4");
    assert_accepted(MPI_COMM_SELF);
    /* As a pipeline does for its replicas. */
    MPI_Comm_split(MPI_COMM_SELF, 0, 0, &part);
    assert_accepted(part);
    MPI_Comm_free(&part);
    assert_fails(gw_engine_create(MPI_COMM_WORLD, NULL, &engine), GW_ERR_STATE, "4 processes");
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_task_that_would_work_alone_is_refused),
        cmocka_unit_test(a_job_of_one_is_accepted_inside_a_larger_step),
        cmocka_unit_test(independent_tasks_say_so),
    };
    return harness_main(argc, argv, tests);
}
