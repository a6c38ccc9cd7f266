/* What the Python package needs beyond the public calls. cffi reads this file, so no MPI shows. */
#ifndef GW_PYTHON_BRIDGE_H
#define GW_PYTHON_BRIDGE_H

#include <gradweave/sync.h>
#include <gradweave/table.h>

#include <stdbool.h>

bool gw_py_has_cuda(void);

/* MPI */

/* Starts MPI, unless somebody has. */
gw_status gw_py_mpi_start(bool *started);
bool gw_py_mpi_is_running(void);
void gw_py_mpi_end(void);
void gw_py_mpi_abort(void);
int gw_py_mpi_world_size(void);
const char *gw_py_mpi_version(void);

/* Engines */

typedef struct gw_py_place {
    int rank, size, local_rank, hosts;
} gw_py_place;

/* `comm` is a Fortran handle, or NULL for the world. */
gw_status gw_py_engine_create(const int *comm, const char *options, gw_engine **engine);
gw_py_place gw_py_engine_place(const gw_engine *engine);
bool gw_py_engine_has_failed(const gw_engine *engine);

/* Fails the engine on all ranks, which ends the calls that wait on it. From any thread. */
void gw_py_engine_fail(gw_engine *engine, const char *reason);

/* A rank's wait, with no call open, for the others to be done with an engine too. */
typedef struct gw_py_farewell gw_py_farewell;

typedef enum gw_py_news {
    GW_PY_NONE,
    GW_PY_OVER,  /* all have come, or the engine has failed; the farewell is freed */
    GW_PY_CALLED /* a message has come that nothing here receives */
} gw_py_news;

gw_status gw_py_farewell_start(gw_engine *engine, gw_py_farewell **farewell);
gw_py_news gw_py_farewell_poll(gw_py_farewell *farewell);

/* Syncs */

/* Sets what checkpoints say of a tensor's layout, and what a load compares. */
gw_status gw_py_sync_set_layout(gw_sync *sync, int index, const char *layout);

/* Tables */

bool gw_py_table_is_on_host(const gw_table *table);

/* The number that the next push will have; and, for an optimizer, that of the push it serves. */
uint64_t gw_py_table_next_call(const gw_table *table);
uint64_t gw_py_table_running_call(const gw_table *table);

#endif
