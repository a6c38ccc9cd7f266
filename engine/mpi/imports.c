/* The plugin's side of mpi/plugin.h. */
#include "mpi/plugin.h"

#include "collectives/engine.h"

#include <stdarg.h>
#include <stdio.h>

const gw_plugin_imports *gw_library;

void gw_set_error(const char *format, ...)
{
    char text[GW_ERROR_SIZE];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    gw_library->set_error("%s", text);
}

gw_status gw_fork_check(void)
{
    return gw_library->fork_check();
}

void gw_progress_stop(void)
{
    gw_library->progress_stop();
}

gw_status gw_engine_open(gw_transport *transport, gw_status status, const char *options,
                         gw_engine **engine)
{
    return gw_library->engine_open(transport, status, options, engine);
}
