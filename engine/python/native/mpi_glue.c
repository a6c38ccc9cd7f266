#include "mpi_plugin.h"

#include <dlfcn.h>

static const gw_py_mpi_calls *_Atomic mpi;

const char *gw_py_mpi_load(const char *path)
{
    void *plugin = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    const gw_py_mpi_calls *calls = plugin != NULL ? dlsym(plugin, "gw_py_mpi_plugin") : NULL;
    if (calls == NULL)
        return dlerror();

    const char *fault = calls->open(&gw_for_plugin);
    if (fault == NULL)
        mpi = calls;
    return fault;
}

gw_py_mpi gw_py_mpi_state(void)
{
    return mpi != NULL ? mpi->state() : (gw_py_mpi){0};
}

bool gw_py_mpi_start(void)
{
    return mpi->start();
}

void gw_py_mpi_abort(void)
{
    mpi->abort();
}

void gw_py_mpi_end(void)
{
    mpi->end();
}

const char *gw_py_mpi_version(void)
{
    return mpi->version();
}

void gw_py_mpi_before_end(void (*action)(void))
{
    mpi->before_end(action);
}

gw_status gw_py_engine_create(const int *comm, const char *options, gw_engine **engine)
{
    return mpi->engine_create(comm, options, engine);
}

gw_status gw_py_engine_create_among(const int *ranks, int count, gw_engine **engine)
{
    return mpi->engine_create_among(ranks, count, engine);
}
