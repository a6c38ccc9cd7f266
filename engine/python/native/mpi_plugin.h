/* What _mpi_plugin.so exports, as "gw_py_mpi_plugin". The calls are those of mpi_glue.h. */
#ifndef GW_PYTHON_MPI_PLUGIN_H
#define GW_PYTHON_MPI_PLUGIN_H

#include "mpi_glue.h"

/* See engine/mpi/plugin.h. */
struct gw_plugin_imports;
extern const struct gw_plugin_imports gw_for_plugin, *gw_library;

typedef struct gw_py_mpi_calls {
    /* Comes first. Returns NULL, or else why this process's MPI will not do. */
    const char *(*open)(const struct gw_plugin_imports *library);
    gw_py_mpi (*state)(void);
    bool (*start)(void);
    void (*abort)(void);
    void (*end)(void);
    const char *(*version)(void);
    void (*before_end)(void (*action)(void));
    gw_status (*engine_create)(const int *comm, const char *options, gw_engine **engine);
    gw_status (*engine_create_among)(const int *ranks, int count, gw_engine **engine);
} gw_py_mpi_calls;

#endif
