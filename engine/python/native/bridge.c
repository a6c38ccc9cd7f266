#include "python/native/bridge.h"

#include "api/sync.h"
#include "api/table.h"
#include "runtime/transport.h"

#include <stdlib.h>
#include <string.h>

#ifndef GW_PY_CUDA
#define GW_PY_CUDA 0
#endif

bool gw_py_has_cuda(void)
{
    return GW_PY_CUDA;
}

gw_status gw_py_mpi_start(bool *started)
{
    int initialized = 0;
    int level = MPI_THREAD_SINGLE;

    MPI_Initialized(&initialized);
    *started = !initialized;
    if (initialized)
        return gw_mpi_check();
    return gw_mpi_status(MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &level),
                         "MPI_Init_thread");
}

bool gw_py_mpi_is_running(void)
{
    int initialized = 0;
    int finalized = 0;

    MPI_Initialized(&initialized);
    MPI_Finalized(&finalized);
    return initialized && !finalized;
}

void gw_py_mpi_end(void)
{
    MPI_Finalize();
}

void gw_py_mpi_abort(void)
{
    MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
}

int gw_py_mpi_world_size(void)
{
    int size = 1;

    MPI_Comm_size(MPI_COMM_WORLD, &size);
    return size;
}

const char *gw_py_mpi_version(void)
{
    static _Thread_local char version[MPI_MAX_LIBRARY_VERSION_STRING];
    int length = 0;

    MPI_Get_library_version(version, &length);
    return version;
}

gw_status gw_py_engine_create(const int *comm, const char *options, gw_engine **engine)
{
    return gw_engine_create(comm != NULL ? MPI_Comm_f2c(*comm) : MPI_COMM_WORLD, options, engine);
}

gw_py_place gw_py_engine_place(const gw_engine *engine)
{
    const gw_team *team = engine->team;
    const int host = gw_topology_host(team->topology, team->rank);
    gw_py_place place = {team->rank, team->size, 0, gw_topology_hosts(team->topology)};

    for (int rank = 0; rank < team->rank; rank++)
        place.local_rank += gw_topology_host(team->topology, rank) == host;
    return place;
}

bool gw_py_engine_has_failed(const gw_engine *engine)
{
    return engine->team->failed;
}

void gw_py_engine_fail(gw_engine *engine, const char *reason)
{
    gw_team_fail_anywhere(engine->team, gw_fail(GW_ERR_STATE, "%s", reason));
}

struct gw_py_farewell {
    gw_team *team;
    MPI_Request barrier;
};

gw_status gw_py_farewell_start(gw_engine *engine, gw_py_farewell **farewell)
{
    gw_status status = gw_engine_check(engine);
    if (status != GW_OK)
        return status;
    gw_py_farewell *made = malloc(sizeof *made);
    if (made == NULL)
        return gw_fail_memory("a farewell");

    made->team = engine->team;
    status = gw_mpi_status(MPI_Ibarrier(made->team->comm, &made->barrier), "MPI_Ibarrier");
    if (status == GW_OK)
        *farewell = made;
    else
        free(made);
    return status;
}

gw_py_news gw_py_farewell_poll(gw_py_farewell *farewell)
{
    gw_team *team = farewell->team;
    int over = 0;
    int called = 0;

    while (gw_transport_progress())
        ;
    gw_team_announce(team);
    gw_team_hear_notices(team);
    MPI_Test(&farewell->barrier, &over, MPI_STATUS_IGNORE);
    if (over || team->failed) {
        free(farewell);
        return GW_PY_OVER;
    }
    MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, team->comm, &called, MPI_STATUS_IGNORE);
    return called ? GW_PY_CALLED : GW_PY_NONE;
}

gw_status gw_py_sync_set_layout(gw_sync *sync, int index, const char *layout)
{
    gw_tensor *tensor = &sync->tensors.at[index];

    free(tensor->layout);
    tensor->layout = strdup(layout);
    return tensor->layout != NULL ? GW_OK : gw_fail_memory("a tensor's layout");
}

bool gw_py_table_is_on_host(const gw_table *table)
{
    return table->options.device != GW_SHARD_CUDA;
}

uint64_t gw_py_table_next_call(const gw_table *table)
{
    return table->lanes[GW_LANE_MAIN].queued;
}

uint64_t gw_py_table_running_call(const gw_table *table)
{
    return table->lanes[GW_LANE_MAIN].ended;
}
