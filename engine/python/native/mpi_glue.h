/* The package's own use of MPI. cffi reads this file, so none of MPI's types shows. */
#ifndef GW_PYTHON_MPI_GLUE_H
#define GW_PYTHON_MPI_GLUE_H

#include <gradweave/core.h>

#include <stdbool.h>

typedef struct gw_py_mpi {
    bool started, running;
    /* These are set only while it is running. */
    bool thread_serialized, thread_multiple; /* MPI has granted at least this level */
    int rank, size;                          /* in the world */
} gw_py_mpi;

gw_py_mpi gw_py_mpi_state(void);

/* Returns whether it has succeeded. */
bool gw_py_mpi_start(void);
void gw_py_mpi_abort(void);
const char *gw_py_mpi_version(void);

/* `comm` is a Fortran handle, or NULL for the world. */
gw_status gw_py_engine_create(const int *comm, const char *options, gw_engine **engine);

/* Makes an engine of these ranks of the world. Collective over them alone. */
gw_status gw_py_engine_create_among(const int *ranks, int count, gw_engine **engine);

#endif
