#include "python/native/bridge.h"

#include "sync/sync.h"
#include "table/table.h"
#include "transport/mpi/mpi_transport.h"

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
        return gw_fork_check() != GW_OK ? GW_ERR_STATE : gw_mpi_check();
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
    const gw_comm *comm = engine->comm;
    const int host = gw_topology_host(comm->topology, comm->rank);
    gw_py_place place = {comm->rank, comm->size, 0, gw_topology_hosts(comm->topology)};

    for (int rank = 0; rank < comm->rank; rank++)
        place.local_rank += gw_topology_host(comm->topology, rank) == host;
    return place;
}

bool gw_py_engine_has_failed(const gw_engine *engine)
{
    return engine->comm->failed;
}

void gw_py_engine_fail(gw_engine *engine, const char *reason)
{
    gw_comm_abort_async(engine->comm, gw_fail(GW_ERR_STATE, "%s", reason));
}

struct gw_py_farewell {
    gw_comm *comm;
    MPI_Request barrier;
};

gw_status gw_py_farewell_start(gw_engine *engine, gw_py_farewell **farewell)
{
    GW_TRY(gw_engine_check(engine));
    gw_py_farewell *made = malloc(sizeof *made);
    if (made == NULL)
        return gw_fail_memory("a farewell");

    made->comm = engine->comm;
    gw_status status = gw_mpi_status(
        MPI_Ibarrier(gw_mpi_communicator(made->comm->transport), &made->barrier), "MPI_Ibarrier");
    if (status == GW_OK)
        *farewell = made;
    else
        free(made);
    return status;
}

gw_py_news gw_py_farewell_poll(gw_py_farewell *farewell)
{
    gw_comm *comm = farewell->comm;
    int over = 0;
    int called = 0;

    while (gw_progress_poll())
        ;
    gw_comm_flush_abort(comm);
    gw_comm_receive_abort(comm);
    MPI_Test(&farewell->barrier, &over, MPI_STATUS_IGNORE);
    if (over || comm->failed) {
        free(farewell);
        return GW_PY_OVER;
    }
    MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, gw_mpi_communicator(comm->transport), &called,
               MPI_STATUS_IGNORE);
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
    return table->fifos[GW_FIFO_MAIN].queued;
}

uint64_t gw_py_table_running_call(const gw_table *table)
{
    return table->fifos[GW_FIFO_MAIN].ended;
}
