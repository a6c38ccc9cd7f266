/*
 * gw_engine_create() and MPI's transport as a plugin, for a program that loads MPI only if it
 * needs it. The library exports none of its insides, so it hands the plugin those that have state.
 */
#ifndef GW_MPI_PLUGIN_H
#define GW_MPI_PLUGIN_H

#include "transport/transport.h"

typedef struct gw_plugin_imports {
    void (*set_error)(const char *format, ...) GW_PRINTF(1, 2);
    gw_status (*fork_check)(void);
    void (*progress_stop)(void);
    gw_status (*engine_open)(gw_transport *transport, gw_status status, const char *options,
                             gw_engine **engine);
} gw_plugin_imports;

/* In the library. */
extern const gw_plugin_imports gw_for_plugin;

/* In the plugin. Set it to the former before any call. */
extern const gw_plugin_imports *gw_library;

#endif
