#include "collectives/engine.h"

#include "runtime/trace/trace.h"

#include <stdatomic.h>
#include <stdlib.h>

static gw_status read_options(const char *text, gw_options *options)
{
    gw_status status = gw_options_parse(options, getenv("GRADWEAVE_OPTIONS"), GW_SCOPE_ENGINE);
    if (status != GW_OK)
        status = gw_fail(status, "in GRADWEAVE_OPTIONS: %s", gw_last_error());

    /* Read even so: its timeout bounds the wait in which the failure is shared. */
    gw_error error = {0};
    gw_error_keep(&error, status);
    gw_error_keep(&error, gw_options_parse(options, text, GW_SCOPE_ENGINE));
    return gw_error_raise(&error);
}

/* The number of tasks, as the innermost launcher announces it: Open MPI, MPICH or Slurm. */
static long announced_tasks(const char **variable)
{
    static const char *const names[] = {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"};

    for (size_t i = 0; i < GW_LENGTH(names); i++) {
        const char *value = getenv(*variable = names[i]);
        if (value != NULL && value[0] != '\0')
            return strtol(value, NULL, 10);
    }
    return 1;
}

/* A launcher that MPI cannot talk to starts each task as a world of one, which would train alone.
 */
static gw_status check_world(MPI_Comm mpi)
{
    /* Once a task has said so, its pipelines may make engines on communicators of their own. */
    static atomic_bool independent;
    const char *variable = NULL;
    const long tasks = announced_tasks(&variable);
    int ranks = 0;

    if (mpi == MPI_COMM_SELF)
        independent = true;
    if (tasks <= 1 || (independent && mpi != MPI_COMM_WORLD) || gw_mpi_check() != GW_OK)
        return GW_OK;
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (ranks > 1)
        return GW_OK;
    return gw_fail(GW_ERR_STATE,
                   "this job has %ld processes (%s), but MPI's world has 1, so each would work "
                   "alone. Start it with `srun --mpi=pmix`, another plugin of `srun --mpi=list` "
                   "that your MPI has, or that MPI's own `mpirun`. For tasks that are meant to be "
                   "independent, pass MPI_COMM_SELF",
                   tasks, variable);
}

gw_status gw_engine_create(MPI_Comm mpi, const char *options, gw_engine **engine)
{
    gw_options parsed = gw_options_default();
    gw_engine *made = calloc(1, sizeof *made);
    gw_comm *comm = NULL;
    gw_status status = read_options(options, &parsed);

    if (status == GW_OK)
        status = check_world(mpi);
    if (engine == NULL)
        status = gw_fail(GW_ERR_ARGUMENT, "the pointer for the new engine is NULL");
    else if (made == NULL)
        status = gw_fail_memory("an engine");
    status = gw_comm_create(mpi, status, &parsed, &comm);

    if (status != GW_OK || made == NULL || engine == NULL) {
        free(made);
        made = NULL;
    } else {
        made->comm = comm;
        made->defaults = gw_options_inherit(&parsed);
    }
    if (engine != NULL)
        *engine = made;
    return status;
}

gw_status gw_engine_destroy(gw_engine *engine)
{
    if (engine == NULL)
        return GW_OK;
    if (gw_fork_check() != GW_OK)
        return GW_ERR_STATE;
    gw_comm *comm = engine->comm;
    gw_error error = {0};

    const size_t requests = gw_engine_settle_requests(engine);
    if (requests > 0)
        gw_error_keep(&error, gw_fail(GW_ERR_STATE,
                                      "the engine was destroyed before %zu of its "
                                      "requests had been completed",
                                      requests));
    gw_registry_clear(&engine->named);
    gw_registry_clear(&engine->unnamed);
    if (!comm->failed) {
        gw_signature signature = gw_signature_make("gw_engine_destroy", NULL);
        gw_status status = gw_mpi_check();
        signature.leaving = true;
        /* Peers may be waiting in a step of those plans, where a notice reaches them but no vote.
         */
        const bool too_early = status == GW_OK && comm->references > 1;
        if (too_early)
            status =
                gw_fail(GW_ERR_STATE,
                        "the engine was destroyed before its syncs, tables, pipelines or plans");
        if (status == GW_OK)
            status = gw_vote(comm, GW_OK, &signature, comm->timeout, NULL);
        gw_error_keep(&error, status);
        if (status != GW_OK)
            gw_comm_fail(comm, status, too_early);
    }
    gw_error_keep(&error, gw_trace_finish(comm));
    gw_comm_release(comm);
    free(engine);
    return gw_error_raise(&error);
}

gw_status gw_engine_check(const gw_engine *engine)
{
    return engine != NULL ? gw_comm_check(engine->comm)
                          : gw_fail(GW_ERR_ARGUMENT, "engine is NULL");
}

gw_options gw_engine_defaults(const gw_engine *engine)
{
    return engine->defaults;
}

gw_status gw_engine_counter(const gw_engine *engine, gw_engine_stat counter, uint64_t *value)
{
    if (engine == NULL || value == NULL)
        return gw_fail(GW_ERR_ARGUMENT, "%s is NULL", engine == NULL ? "engine" : "value");
    if ((unsigned)counter >= GW_COUNTERS)
        return gw_fail(GW_ERR_ARGUMENT, "counter %d is not a gw_engine_stat", (int)counter);
    *value = engine->comm->counters[counter];
    return GW_OK;
}
