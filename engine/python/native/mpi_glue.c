#include "mpi_glue.h"

#include <gradweave.h>

#include <stdlib.h>

gw_py_mpi gw_py_mpi_state(void)
{
    int initialized = 0;
    int finalized = 0;
    int level = MPI_THREAD_SINGLE;

    MPI_Initialized(&initialized);
    MPI_Finalized(&finalized);
    gw_py_mpi state = {initialized, initialized && !finalized};
    if (state.running) {
        MPI_Query_thread(&level);
        MPI_Comm_rank(MPI_COMM_WORLD, &state.rank);
        MPI_Comm_size(MPI_COMM_WORLD, &state.size);
    }
    state.thread_serialized = level >= MPI_THREAD_SERIALIZED;
    state.thread_multiple = level == MPI_THREAD_MULTIPLE;
    return state;
}

bool gw_py_mpi_start(void)
{
    return MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &(int){0}) == MPI_SUCCESS;
}

void gw_py_mpi_abort(void)
{
    MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
}

const char *gw_py_mpi_version(void)
{
    static _Thread_local char version[MPI_MAX_LIBRARY_VERSION_STRING];

    MPI_Get_library_version(version, &(int){0});
    return version;
}

gw_status gw_py_engine_create(const int *comm, const char *options, gw_engine **engine)
{
    return gw_engine_create(comm != NULL ? MPI_Comm_f2c(*comm) : MPI_COMM_WORLD, options, engine);
}

gw_status gw_py_engine_create_among(const int *ranks, int count, gw_engine **engine)
{
    MPI_Group world, members;
    MPI_Comm comm = MPI_COMM_NULL;

    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_incl(world, count, ranks, &members);
    MPI_Comm_create_group(MPI_COMM_WORLD, members, 0, &comm);
    const gw_status status = gw_engine_create(comm, NULL, engine);
    if (comm != MPI_COMM_NULL)
        MPI_Comm_free(&comm);
    MPI_Group_free(&members);
    MPI_Group_free(&world);
    return status;
}
