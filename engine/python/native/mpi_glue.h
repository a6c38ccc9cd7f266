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

/* Loads the plugin at `path`, and MPI with it. Returns NULL, or else why it cannot. */
const char *gw_py_mpi_load(const char *path);

/* All zero until the plugin is loaded. The calls below need it. */
gw_py_mpi gw_py_mpi_state(void);

/* Returns whether it has succeeded. */
bool gw_py_mpi_start(void);
void gw_py_mpi_abort(void);
void gw_py_mpi_end(void);
const char *gw_py_mpi_version(void);

/* Has `action` run when MPI begins to end, while its engines still work. Call it once. */
void gw_py_mpi_before_end(void (*action)(void));

/* `comm` is a Fortran handle, or NULL for the world. */
gw_status gw_py_engine_create(const int *comm, const char *options, gw_engine **engine);

/* Makes an engine of these ranks of the world. Collective over them alone. */
gw_status gw_py_engine_create_among(const int *ranks, int count, gw_engine **engine);

#endif
