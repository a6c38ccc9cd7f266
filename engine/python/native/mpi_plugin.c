#include "mpi_plugin.h"

#include <gradweave.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef OPEN_MPI
static const bool BUILT_FOR_OPEN_MPI = true;
#else
static const bool BUILT_FOR_OPEN_MPI = false;
#endif

/* With MPICH's room, the largest, since the MPI that fills it may be another than the header's. */
static char version[8192 + MPI_MAX_LIBRARY_VERSION_STRING];
static void (*action_at_end)(void);

/* An MPI that the process has loaded for all to see takes the calls meant for the linked one. */
static const char *open_plugin(const struct gw_plugin_imports *library)
{
    static char fault[200];

    gw_library = library;
    MPI_Get_library_version(version, &(int){0});
    if ((strstr(version, "Open MPI") != NULL) == BUILT_FOR_OPEN_MPI)
        return NULL;
    snprintf(fault, sizeof fault, "it was built for %s, but this process has %.*s",
             BUILT_FOR_OPEN_MPI ? "Open MPI" : "an MPI other than Open MPI",
             (int)strcspn(version, ",\n"), version);
    return fault;
}

static const char *get_version(void)
{
    return version;
}

static gw_py_mpi get_state(void)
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

static bool start(void)
{
    return MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &(int){0}) == MPI_SUCCESS;
}

static void abort_job(void)
{
    MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
}

static void end(void)
{
    MPI_Finalize();
}

static int run_action(MPI_Comm self, int key, void *value, void *context)
{
    (void)self, (void)key, (void)value, (void)context;
    action_at_end();
    return MPI_SUCCESS;
}

/* MPI_Finalize() begins by deleting the attributes of MPI_COMM_SELF, the newest first. */
static void before_end(void (*action)(void))
{
    int key = MPI_KEYVAL_INVALID;

    action_at_end = action;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, run_action, &key, NULL);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
}

static gw_status create(const int *comm, const char *options, gw_engine **engine)
{
    return gw_engine_create(comm != NULL ? MPI_Comm_f2c(*comm) : MPI_COMM_WORLD, options, engine);
}

static gw_status create_among(const int *ranks, int count, gw_engine **engine)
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

GW_API const gw_py_mpi_calls gw_py_mpi_plugin = {open_plugin, get_state,  start,  abort_job,   end,
                                                 get_version, before_end, create, create_among};
