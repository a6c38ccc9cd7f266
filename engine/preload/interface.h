/*
 * What the three parts of `gradweave run` say to each other. The command preloads the shim, which
 * links nothing. The shim loads the server, which holds the library, once it has seen that the
 * program has the server's MPI.
 */
#ifndef GW_PRELOAD_INTERFACE_H
#define GW_PRELOAD_INTERFACE_H

#include <stdbool.h>
#include <stdint.h>

/* The command's flags, in the environment. */
#define GW_RUN_MPI "GRADWEAVE_RUN_MPI" /* the name of the library that the server links */
#define GW_RUN_OPTIONS "GRADWEAVE_RUN_OPTIONS"
#define GW_RUN_ENGINE_OPTIONS "GRADWEAVE_RUN_ENGINE_OPTIONS"
#define GW_RUN_MIN_SIZE "GRADWEAVE_RUN_MIN_SIZE"
#define GW_RUN_REPORT "GRADWEAVE_RUN_REPORT" /* "text", "json" or "" */

/* A pointer in Open MPI and an int in MPICH. Either travels in one register, as this does. */
typedef uintptr_t gw_mpi_handle;

typedef struct gw_mpi_allreduce {
    const void *in;
    void *out;
    int64_t count;
    gw_mpi_handle type, op, comm;
} gw_mpi_allreduce;

typedef struct gw_server {
    /* False, after a message, if the environment does not have the command's flags. */
    bool (*start)(bool program_has_starpu);
    /* False if the call is left to MPI. Else `result` is what MPI would return. */
    bool (*allreduce)(const gw_mpi_allreduce *call, int *result);
    /* Comes before MPI_Comm_idup(). */
    void (*note_idup)(gw_mpi_handle comm);
    /* Comes before MPI_Finalize(), and leaves all later calls to MPI. */
    void (*finish)(void);
} gw_server;

/* The server's only export. */
extern __attribute__((visibility("default"))) const gw_server gw_preload_server;

#endif
