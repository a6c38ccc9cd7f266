/* The library's side of mpi/plugin.h. */
#include "mpi/plugin.h"

#include "collectives/engine.h"

const gw_plugin_imports gw_for_plugin = {gw_set_error, gw_fork_check, gw_progress_stop,
                                         gw_engine_open};
